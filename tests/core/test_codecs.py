import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import packgrad as pg
from support import numpy_model as model
from support.reference import cases
from support.sweeps import examples
from support.tensors import (
    PACKED,
    QUANTIZED,
    check_codec_case,
    draw_values,
    formats,
    seeds,
    sizes,
    steps_of,
    stored_bytes,
)

LARGEST = float(np.finfo(np.float32).max)
EXTREMES = [
    [1e-45, 0],
    [1e-44, -1e-44, 3e-45],
    [1.2e-38, 1.3e-38],
    [3e38, -3e38, 1],
    [LARGEST, -LARGEST],
    [LARGEST, 0],
    [-LARGEST, -1],
    [LARGEST, 0.999 * LARGEST],
    [-LARGEST, -0.9999999 * LARGEST],
    [LARGEST, LARGEST],
    [1000, 1000.01, 1000.02],
    [-1e30, -1.0000001e30],
]


@pytest.mark.parametrize("case", cases("codecs"))
def test_the_reference_vectors_match_exactly(case):
    check_codec_case(case)


def test_codes_are_packed_low_bit_first():
    assert pg.quantize([1, -1, 3], "sym:3").data.tobytes() == b"\xf9\x00"
    assert model.pack([1, -1, 3], 3).tobytes() == b"\xf9\x00"


def test_ties_round_away_from_zero_and_nothing_else_does():
    x = np.tile(np.float32([127, 2.5, -0.5, 0.49999997, -0.49999997, 1.5, -2.5]), 5)
    expected = [127, 3, -1, 0, 0, 2, -3] * 5
    assert pg.quantize(x, "sym:8").numpy().tolist() == model.half_away(x).tolist() == expected


@pytest.mark.parametrize("format", PACKED)
def test_every_width_encodes_by_the_rules_at_ragged_sizes(format):
    for size in (1, 7, 9, 17, 33, 131):
        x = draw_values(size, size)
        for spelled in (format, f"{format}/16"):
            model.assert_stores(pg.quantize(x, spelled), model.encode(x, spelled))


@pytest.mark.parametrize("format", PACKED)
def test_every_bit_pattern_decodes_by_the_rules(format):
    stream = np.random.default_rng(0).bytes(pg.Format(format).data_bytes(203))
    zero = -3 if format.startswith("asym") else 0
    codes = model.unpack(np.frombuffer(stream, np.uint8), 203, format)
    tensor = pg.Tensor.from_buffer(stream, 203, format, 0.3, zero)
    model.assert_stores(tensor, model.Stored(format, codes, (0.3,), (zero,)))


@examples(250)
@given(formats, formats, sizes, seeds)
def test_every_conversion_follows_the_rules(source, target, size, seed):
    x = draw_values(seed, size)
    tensor, expected = pg.quantize(x, source), model.encode(x, source)
    model.assert_stores(tensor.to(target), model.convert(expected, target))
    model.assert_stores(tensor, expected)


@pytest.mark.parametrize("rounding", ["half_away", "stochastic"])
@pytest.mark.parametrize("format", QUANTIZED)
def test_zeros_and_constants_come_back(format, rounding):
    zeros = pg.quantize(np.zeros(50), format, rounding)
    assert stored_bytes(zeros) == stored_bytes(pg.Tensor.zeros(50, format))
    for value in np.float32([0.1, -7, 1e-30, 1e30]):
        decoded = pg.quantize(np.full(50, value), format, rounding).numpy()
        np.testing.assert_allclose(decoded, value, rtol=0 if "asym" in format else 2e-7)


@pytest.mark.parametrize("format", QUANTIZED)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e39])
def test_a_value_that_is_not_finite_is_refused_by_position(format, bad):
    for size, column in [(3, 1), (40, 5), (40, 39), (9001, 9000)]:
        x = np.ones((1, size))
        x[0, column] = bad
        with pytest.raises(pg.NonFiniteError, match=rf"\(0, {column}\)"):
            pg.quantize(x, format)
        with pytest.raises(pg.NonFiniteError):
            pg.quantize(x, "float32").to(format)


def assert_usable(tensor, x):
    """Its grid is finite and positive, and every value is within a step and float32's precision."""
    assert np.isfinite(tensor.scale).all()
    assert (tensor.scale > 0).all()
    decoded, x = tensor.numpy().astype(float), np.float32(x).astype(float)
    assert np.isfinite(decoded).all()
    step = steps_of(tensor).astype(float)
    # Within a step of the largest float an asym grid stays finite only by leaving a whole step
    # uncovered, and each of its ends is pulled in by eighths of a step to get there.
    at_the_edge = tensor.format.has_zero_point & (np.abs(x) + step > LARGEST)
    allowed = np.where(at_the_edge, 1.25, 1.001) * step + 3e-7 * np.abs(x)
    assert (np.abs(decoded - x) <= allowed).all()


@pytest.mark.parametrize("x", EXTREMES, ids=str)
def test_extreme_ranges_get_a_usable_grid(x):
    assert_usable(pg.quantize(x, "asym:1"), x)
    for format in [*QUANTIZED, "sym:16", "asym:2", "sym_int32:31"]:
        for rounding in ("half_away", "stochastic"):
            tensor = pg.quantize(x * 9, format, rounding)
            assert_usable(tensor, x * 9)
            assert_usable(tensor.to("sym_int32:12"), tensor.numpy())


@examples(200)
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=9),
    formats.filter(lambda format: format != "float32"),
)
def test_any_finite_values_get_a_usable_grid(x, format):
    assert_usable(pg.quantize(x, format), x)


@pytest.mark.parametrize("kind", ["sym", "asym"])
def test_a_change_of_width_decodes_and_encodes(kind):
    wide = pg.quantize(draw_values(1, 99), f"{kind}:8")
    model.assert_stores(wide.to(f"{kind}:4"), model.encode(wide.numpy(), f"{kind}:4"))


def test_codes_that_would_leave_the_compute_format_are_requantized():
    tensor = pg.quantize([10, 11], "asym:8")
    assert tensor.to("sym_int32:16").data.tolist() == [2550, 2805]
    assert tensor.to("sym_int32:12").data.tolist() == [1861, 2047]
