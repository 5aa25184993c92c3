"""The grid of a packed weight that trains with stochastic rounding."""

import copy
import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import STEP, Job, state_bytes
from support.tensors import stored_bytes

FORMATS = [
    f"{kind}:{bits}{group}"
    for kind in ("sym", "asym")
    for bits in (2, 4, 8, 13, 16)
    for group in ("", "/8", "/64")
]
OPTIMIZERS = [pg.SGD(0.01), pg.SGD(0.01, 0.9, state="sym:8/64"), pg.AdamW(0.01, weight_decay=0)]


def linear(format, inputs=67, outputs=5):
    model = pg.Sequential(L.Linear(inputs, outputs), input_shape=inputs, seed=1)
    return model.set_precision(weights=format)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def train(model, optimizer, x, y, epochs=1):
    pg.Trainer(model, optimizer, "mse").fit(x, y, epochs, 1, progress=False)
    return model.state_dict()["0.weight"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_zero_update_keeps_every_byte(format):
    for optimizer in OPTIMIZERS:
        model = linear(format)
        before = stored_bytes(model[0].weight.value)
        train(model, optimizer, np.zeros((300, 67)), noise(300, 5))
        assert stored_bytes(model[0].weight.value) == before


@pytest.mark.parametrize("format", ["sym:8", "sym:8/64", "sym:8/8", "asym:8", "asym:8/64"])
def test_idle_weights_stay_beside_busy_ones(format):
    model, x = linear(format, 64), noise(10_000, 64)
    x[:, ::2] = 0
    before = model.state_dict()["0.weight"][:, ::2]
    after = train(model, pg.SGD(0.001, 0.9), x, model.predict(x) + noise(10_000, 5) / 4)[:, ::2]
    assert np.linalg.norm(after - before) < 0.03 * np.linalg.norm(before)


@pytest.mark.parametrize("format", ["sym:4", "sym:4/64", "asym:4/64"])
def test_weights_do_not_inflate_where_the_loss_cannot_see_them(format):
    x, y = noise(1000, 4) @ noise(4, 64) / 2, noise(1000, 5) / 2
    exact, packed = (
        train(linear(f, 64), pg.SGD(0.003, clip=None), x, y, 30) for f in ("float32", format)
    )
    assert np.abs(packed).max() < 2 * np.abs(exact).max()


@pytest.mark.parametrize("format", ["sym:8", "sym:8/64", "asym:8/64"])
@pytest.mark.parametrize("optimizer", [pg.SGD(0.01, 0, 0.1), pg.AdamW(0.01, weight_decay=0.1)])
def test_weight_decay_shrinks_weights_as_in_float(format, optimizer):
    model = linear(format)
    expected = model.state_dict()["0.weight"] * 0.999**3000
    got = train(model, optimizer, np.zeros((3000, 67)), np.zeros((3000, 5)))
    assert np.sum(got * expected) / np.sum(expected**2) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("format", ["sym:4", "sym:8/8", "sym:16", "asym:4/8", "asym:8", "asym:16"])
@pytest.mark.parametrize("start", [0, 1])
def test_a_constant_tensor_grows_to_its_target(format, start):
    model, target = linear(format, 1, 24), np.linspace(3, 5, 24)
    model.load_state_dict({"0.weight": np.zeros((24, 1)), "0.bias": np.full(24, start)})
    train(model, pg.SGD(0.1), np.zeros((3000, 1)), np.tile(target, (3000, 1)))
    error = model.state_dict()["0.bias"] - target
    assert np.sqrt(np.mean(error**2)) < (0.8 if ":4" in format else 0.15)


def busy_job(format, optimizer, budget=None):
    """Grids leap, crowd and shrink. Integer arithmetic keeps float sums out of it."""
    model = linear(format).set_precision(arithmetic="sym_int32")
    model.load_state_dict({"0.weight": np.sign(noise(5, 67)) / 50, "0.bias": np.zeros(5)})
    x = noise(40, 67) * np.resize([0.1, 0.1, 0.1, 0.1, 3], (40, 1))
    job = Job(x, noise(40, 5), [turn for row in range(40) for turn in (row, STEP)], x[:2])
    return job, pg.Trainer(model, optimizer, "mse", budget=budget)


def digest():
    states = []
    for format in FORMATS:
        job, trainer = busy_job(format, pg.SGD(1, 0, 8))
        states.append(state_bytes(job.in_python(trainer).trainer))
    return hashlib.sha256(repr(states).encode()).hexdigest()


@pytest.mark.slow
@pytest.mark.parametrize("isa", pg.core.usable_isas)
def test_every_instruction_set_trains_to_the_same_bytes(isa):
    environment = os.environ | {"PACKGRAD_ISA": isa, "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    assert printed.split() == [isa, digest()]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["sym:2/8", "sym:4", "sym:8/64", "asym:4/24", "asym:16"])
def test_c_in_the_least_blocks_stores_pythons_bytes(format, tmp_path):
    optimizer = pg.AdamW(weight_decay=8) if "asym" in format else pg.SGD(1, 0, 8)
    with pytest.raises(pg.BudgetError) as refusal:
        busy_job(format, optimizer, 0)
    job, tight = busy_job(format, optimizer, refusal.value.least)
    expected = state_bytes(job.in_python(busy_job(format, optimizer)[1]).trainer)
    assert state_bytes(job.in_c(copy.deepcopy(tight), tmp_path).trainer) == expected
    assert state_bytes(job.in_python(tight).trainer) == expected


if __name__ == "__main__":
    print(pg.core.isa, digest())
