"""Formats with a scale for each row, whose rows need not end on a byte."""

import copy

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support import numpy_model
from support.firmware import random_job, state_bytes

SHAPES = [(1, 5), (7,), (5, 1, 3, 3), (13, 27), (4, 64), (3, 4099), (700, 11)]
FORMATS = ["sym:8", "sym:3", "sym:6", "asym:1", "asym:4", "asym:13"]


def rows_of(shape, seed=0):
    rng = np.random.default_rng(seed)
    sizes = 10.0 ** rng.integers(-3, 3, shape[0])
    return (rng.standard_normal(shape).T * sizes).T.astype(np.float32)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("format", FORMATS)
def test_each_row_is_encoded_as_a_tensor_of_its_own_in_one_stream(format, shape):
    x = rows_of(shape)
    tensor, rows = pg.quantize(x, f"{format}/row"), [numpy_model.encode(row, format) for row in x]
    stream = numpy_model.pack(np.concatenate([row.codes for row in rows]), tensor.format.bits)
    assert np.array_equal(tensor.data, stream)
    assert list(tensor.scale) == [row.scales[0] for row in rows]
    assert np.array_equal(tensor.numpy().ravel(), np.concatenate([*map(numpy_model.decode, rows)]))
    assert tensor.nbytes == stream.size + len(x) * (8 if "asym" in format else 4)
    assert str(tensor.format) == f"{format}/row" == tensor.copy().format


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("format", "mode"), [("sym:5", "fixed"), ("asym:6", "dynamic")])
def test_rows_accumulate_apart(format, mode, shape):
    target = pg.Tensor.zeros(shape, f"{format}/row")
    rows = [pg.Tensor.zeros(shape[1:] or 1, format) for _ in range(shape[0])]
    for seed in range(3):
        x = rows_of(shape, seed) * (np.arange(shape[0]) % 3 != seed).reshape(
            -1, *[1] * len(shape[1:])
        )
        pg.core.execute_op(pg.core.identity, [x], target, mode=mode)
        for row, values in zip(rows, x, strict=True):
            pg.core.execute_op(pg.core.identity, [values.reshape(row.shape)], row, mode=mode)
    assert np.array_equal(target.numpy().ravel(), np.concatenate([r.numpy().ravel() for r in rows]))


def test_a_format_taken_from_one_tensor_fits_another_shape():
    format = pg.quantize(rows_of((3, 8)), "sym:8/row").format
    assert pg.quantize(rows_of((8, 3)), format).scale.size == 8


def test_32_bit_codes_are_kept_whole_and_encode_as_finely_as_floats():
    codes = np.int32([2**31 - 1, -(2**31), 2**30 + 129, 0])
    tensor = pg.Tensor.from_buffer(codes, 4, "sym_int32:32/row", [1e-9, 1, 2, 3])
    assert np.array_equal(tensor.to("sym_int32:32/row").data, codes)
    x = rows_of((100,))
    np.testing.assert_allclose(pg.quantize(x, tensor.format).numpy(), x, rtol=2e-7)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["sym:8/row", "sym:5/row", "asym:3/row"])
@pytest.mark.parametrize("length", [1, 13])
def test_exported_c_stores_the_same_rows(format, length, tmp_path):
    model = pg.Sequential(L.Linear(length, 7, bias=False), input_shape=(length,))
    model.set_precision(weights=format, grads=format)
    trainer, job = pg.Trainer(model, pg.SGD(0.1, 0.9, state=format), "mse"), random_job(model)
    job.x[:] *= job.x == job.x.max(axis=1, keepdims=True)  # so that no float sum has an order
    device = job.in_c(copy.deepcopy(trainer), tmp_path).trainer
    assert state_bytes(device) == state_bytes(job.in_python(trainer).trainer)
