import copy
import pickle

import numpy as np
import pytest

import packgrad as pg
from packgrad.core import execute_op, identity
from support.tensors import QUANTIZED, draw_values, stored_bytes

FORMATS = ["float32", *QUANTIZED]


def test_1000_three_bit_values_take_375_bytes_and_a_scale():
    tensor = pg.quantize(np.linspace(-1, 1, 1000).reshape(10, 100), "sym:3")
    assert (tensor.data.dtype, tensor.data.shape) == (np.uint8, (375,))
    assert (tensor.scale.nbytes, tensor.nbytes) == (4, 379)


@pytest.mark.parametrize("format", FORMATS)
def test_a_fresh_tensor_has_codes_0_and_scales_1(format):
    tensor = pg.Tensor.zeros((5, 7), format)
    assert not tensor.data.any()
    assert not tensor.zero_point.any()
    assert (tensor.scale == 1).all()
    np.testing.assert_array_equal(tensor.numpy(), np.zeros((5, 7), np.float32), strict=True)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "duplicate",
    [
        pg.Tensor.copy,
        copy.copy,
        copy.deepcopy,
        lambda t: pickle.loads(pickle.dumps(t)),
        lambda t: pg.Tensor.from_buffer(t.data, t.shape, t.format, t.scale, t.zero_point),
        lambda t: pg.Tensor.from_buffer(t.data.tobytes(), t.shape, t.format, t.scale, t.zero_point),
    ],
)
def test_a_duplicate_is_equal_and_independent(format, duplicate):
    tensor = pg.quantize(draw_values(0, 35).reshape(5, 7), format)
    before, other = stored_bytes(tensor), duplicate(tensor)
    assert (other.shape, other.format, stored_bytes(other)) == ((5, 7), format, before)
    execute_op(identity, [np.ones((5, 7))], other)
    assert stored_bytes(tensor) == before != stored_bytes(other)


@pytest.mark.parametrize("format", FORMATS)
def test_decoding_gives_a_copy(format):
    values = np.arange(9, dtype=np.float32)
    tensor = pg.quantize(values, format)
    before = stored_bytes(tensor)
    np.testing.assert_array_equal(np.asarray(tensor), tensor.numpy(), strict=True)
    assert np.asarray(tensor, np.float64).dtype == np.float64
    for array in (values, tensor.numpy(), np.asarray(tensor), tensor.to(format).data):
        array[...] = 7
    assert stored_bytes(tensor) == before


@pytest.mark.parametrize(
    "recast",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(">f4"),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: np.frombuffer(x.tobytes(), np.float32).reshape(x.shape),
        lambda x: x.tolist(),
        lambda x: pg.quantize(x, "float32"),
    ],
)
def test_any_real_dtype_and_memory_order_is_taken(recast):
    x = np.arange(-9, 26, dtype=np.float32).reshape(5, 7)
    assert stored_bytes(pg.quantize(recast(x), "asym:5")) == stored_bytes(pg.quantize(x, "asym:5"))


def test_a_single_number_is_a_tensor_without_axes():
    tensor = pg.quantize(2.5, "asym:4")
    assert (tensor.shape, tensor.numpy().tolist()) == ((), 2.5)


def test_spare_bits_of_a_buffer_are_cleared():
    tensor = pg.Tensor.from_buffer(b"\xf9\xfe", 3, "sym:3", scale=0.5)
    assert tensor.data.tobytes() == b"\xf9\x00"
    assert tensor.numpy().tolist() == [0.5, -0.5, 1.5]


@pytest.mark.parametrize(
    "shape", [0, -1, (2, 0), (2.0,), "3", b"3", None, (True,), (1,) * 17, np.array(2.5), {2, 3}]
)
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(pg.ShapeError, match="positive integers"):
        pg.Tensor.zeros(shape, "sym:8")


@pytest.mark.parametrize("shape", [3, np.int8(3), [3], np.array([3]), np.array(3)])
def test_a_shape_is_an_integer_or_a_sequence_of_them(shape):
    assert pg.Tensor.zeros(shape).shape == (3,)


def test_a_size_past_the_limit_is_refused():
    with pytest.raises(pg.BudgetError, match="at most"):
        pg.Tensor.zeros((2**40, 2**40), "sym:8")


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        (([], "sym:8"), pg.ShapeError, "positive"),
        (([[1, 2], [3]], "sym:8"), pg.ShapeError, "rectangular"),
        (([1j], "sym:8"), ValueError, "real numbers"),
        ((["1"], "sym:8"), ValueError, "real numbers"),
        ((None, "sym:8"), ValueError, "real numbers"),
        (([1], "sym:8", "nearest"), pg.CapabilityError, "nearest"),
        (([1], "asym:1", "stochastic"), pg.CapabilityError, "asym:1"),
        (([1], "sym:8", "stochastic", -1), ValueError, "seed"),
        (([1], "sym:8", "stochastic", 2**64), ValueError, "seed"),
        (([1], "sym:8", "stochastic", 0.5), ValueError, "seed"),
    ],
)
def test_quantize_refuses_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text) as raised:
        pg.quantize(*arguments)
    assert isinstance(raised.value, pg.PackgradError)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((b"\0", 3, "sym:3"), "take 2 bytes"),
        ((b"\0\0\0", 3, "sym:3"), "take 2 bytes"),
        (([0.5], 1, "sym:8"), "uint8"),
        (([256], 1, "sym:8"), "uint8"),
        (([2048], 1, "sym_int32:12"), "-2048 to 2047"),
        ((b"\0", 1, "sym:8", 0), "positive"),
        ((b"\0", 1, "sym:8", np.nan), "finite"),
        ((b"\0", 1, "sym:8", 1e39), "finite"),
        ((b"\0", 1, "sym:8", [1, 1]), "1 scale"),
        ((b"\0", 1, "sym:8", 1, 3), "zero point"),
        ((b"\0", 1, "asym:8", 1, 2**31), "int32"),
        ((b"\0", 1, "asym:8", 1, 0.5), "int32"),
        (([1.0], 1, "float32", 2), "must be 1"),
    ],
)
def test_from_buffer_refuses_bad_arguments(arguments, text):
    with pytest.raises(pg.PackgradError, match=text):
        pg.Tensor.from_buffer(*arguments)


@pytest.mark.parametrize("keywords", [{}, {"format": "sym:8"}])
def test_the_constructor_names_the_ways_to_make_a_tensor(keywords):
    with pytest.raises(pg.PackgradError, match="quantize"):
        pg.Tensor([1, 2], **keywords)
