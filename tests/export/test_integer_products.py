"""Integer arithmetic on a device: exact at any width, and worth choosing for its speed."""

import copy

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.export.cores import CORES
from packgrad.export.measuring import measure
from packgrad.workloads import PROFILES, har
from support.firmware import random_job, state_bytes
from support.needs import program

pytestmark = pytest.mark.slow

#: How many times as fast as float.
LEAST_GAIN = {"m4": 1, "m3": 4, "m0plus": 4, "rv32imc": 4}


@pytest.mark.parametrize(("bits", "tight"), [(16, True), (14, False), (9, True)])
def test_sums_of_any_length_give_pythons_bytes(bits, tight, tmp_path):
    """32 bits hold one product of 16-bit codes, some sums of 14-bit ones and all of 9-bit ones."""
    model = pg.Sequential(
        *(L.Conv2d(3, 6, 1), L.Conv2d(6, 10, (3, 2), (2, 1), (2, 1), (1, 2), groups=2)),
        *(L.Conv2d(10, 10, 3, padding=1, groups=10), L.Conv2d(10, 7, 3, 2, 1), L.ReLU()),
        *(L.Linear(3, 5), L.Flatten(), L.Linear(105, 11)),
        input_shape=(3, 7, 5),
    )
    model.set_precision(arithmetic="sym_int32", weights=f"sym:{bits}", wires=f"sym_int32:{bits}")
    model.load_state_dict({name: np.sign(v) / 4 for name, v in model.state_dict().items()})
    with pytest.raises(pg.BudgetError) as refusal:
        pg.Trainer(model, pg.SGD(1), "mse", budget=0)
    trainer = pg.Trainer(model, pg.SGD(1), "mse", budget=refusal.value.least if tight else None)
    job = random_job(model, steps=0)
    in_c, in_python = job.in_c(copy.deepcopy(trainer), tmp_path), job.in_python(trainer)
    assert np.array_equal(in_c.predictions, in_python.predictions)
    assert state_bytes(in_c.trainer) == state_bytes(in_python.trainer)


@pytest.mark.parametrize("core", LEAST_GAIN)
def test_har_is_faster_in_integers_than_in_float(core, tmp_path):
    program(f"{CORES[core].family.tools}gcc"), program(CORES[core].family.emulator)
    x, got = np.random.default_rng(0).normal(size=(9, 128)).astype(np.float32), {}
    for profile in ("float", "integer"):
        model = har()
        pg.export_c(pg.Trainer(model, PROFILES[profile].apply(model)), tmp_path / profile)
        got[profile] = measure(tmp_path / profile, core, x, np.eye(1, 6))
    assert np.array_equal(got["integer"].output, model.predict(x[None])[0])
    assert got["integer"].stack < 1024
    for call in ("predict", "backward"):
        gain = got["float"].instructions[call] / got["integer"].instructions[call]
        assert gain >= LEAST_GAIN[core], call
