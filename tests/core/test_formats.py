import copy
import pickle

import pytest

import packgrad as pg
from support.tensors import PACKED


@pytest.mark.parametrize("text", ["float32", "sym_int32:2", "sym_int32:31", "asym:1/8", *PACKED])
def test_a_format_gives_its_string_back(text):
    format = pg.Format(text)
    assert str(format) == text
    assert format == text == pg.Format(format)
    assert {text: 1}[format] == 1
    assert pickle.loads(pickle.dumps(format)) == copy.deepcopy(format) == format


def test_the_compute_format_has_12_bits_by_default():
    assert pg.Format("sym_int32") == pg.Format("sym_int32:12")


def test_formats_differ_by_kind_width_and_group():
    assert len({pg.Format(text) for text in ["sym:8", "asym:8", "sym:4", "sym:8/8"]}) == 4


def test_a_format_cannot_be_changed():
    with pytest.raises(AttributeError):
        pg.Format("sym:8").bits = 4


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        *[(text, "2 to 16") for text in ["sym:1", "sym:0", "sym:17", "sym"]],
        *[(text, "1 to 16") for text in ["asym:0", "asym:17", "asym"]],
        *[(text, "2 to 31") for text in ["sym_int32:1", "sym_int32:32"]],
        *[(text, "multiple of 8") for text in ["sym:8/0", "sym:8/12", "sym:8/8000000000"]],
        ("sym_int32:12/8", "no group"),
        ("float32:32", "no width"),
        *[
            (text, "unknown format")
            for text in ["int8", "", "SYM:8", "sym:8\n", "sym:-8", "sym:8/", "sym/8", 8, None]
        ],
    ],
)
def test_a_bad_format_is_refused_by_name(text, advice):
    with pytest.raises(pg.CapabilityError, match=advice) as error:
        pg.Format(text)
    assert repr(text) in str(error.value)


@pytest.mark.parametrize(
    ("format", "nbytes"),
    [
        ("float32", 4000),
        ("sym_int32:12", 4000 + 4),
        ("sym:3", 375 + 4),
        ("asym:3", 375 + 8),
        ("asym:1", 125 + 8),
        ("sym:4/64", 500 + 16 * 4),
        ("asym:4/64", 500 + 16 * 8),
        ("sym:8/4096", 1000 + 4),
    ],
)
def test_1000_values_take_their_bits_and_their_scales(format, nbytes):
    assert pg.Format(format).nbytes(1000) == pg.quantize(range(1000), format).nbytes == nbytes
