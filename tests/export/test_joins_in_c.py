"""Joins, slices and their kin train in C as in Python, whatever their wires' format."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import STEP, Job, assert_close


@pytest.mark.slow
@pytest.mark.parametrize("wires", ["float32", "sym:16", "int8"])
def test_joins_train_in_c_as_in_python(wires, tmp_path):
    model = pg.Sequential(
        L.Affine([[[0.5]], [[-2.0]]], 0.25),
        L.ConvTranspose2d(2, 4, (2, 3), stride=(2, 1)),
        L.Dropout2d(0.25),
        L.Multiply([L.AdaptiveAvgPool2d(1), L.Conv2d(4, 4, 1), L.Sigmoid()]),
        L.Residual(L.Conv2d(4, 1, 1)),
        L.Concat(L.Slice(3, None, None, -2), [], L.Upsample(scale_factor=(1, 2)), dim=3),
        L.Select(2, -2),
        L.Conv1d(4, 3, 3),
        L.AdaptiveMaxPool1d(5),
        input_shape=(2, 3, 4),
    )
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((3, *shape), np.float32) for shape in ((2, 3, 4), (3, 5)))
    model = pg.to_int8(model, x) if wires == "int8" else model.set_precision(wires=wires)
    with pytest.raises(pg.BudgetError) as refusal:
        pg.Trainer(model.copy(), pg.SGD(0.05), "mse", budget=0)

    def trainer():
        return pg.Trainer(model.copy(), pg.SGD(0.05), "mse", budget=refusal.value.least)

    job = Job(x, y, [0, 1, STEP, 2, STEP, 0], x, lr=2**-5)
    in_c, in_python = job.in_c(trainer(), tmp_path), job.in_python(trainer())
    assert_close(in_c, in_python, model.state_dict(), wires != "float32")
