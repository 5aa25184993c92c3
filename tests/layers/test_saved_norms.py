"""With `saved`, a norm packs its normalized input, so a nearly constant channel does no harm."""

import copy

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.registry import Precision
from packgrad.testing import ConformanceError, check_layer
from support.firmware import assert_close, random_job
from support.trainers import normal

NORMS = {
    "LayerNorm": lambda: L.LayerNorm(45),
    "GroupNorm": lambda: L.GroupNorm(6, 6),
    "GroupNorm, plain": lambda: L.GroupNorm(6, 6, affine=False),
    "BatchNorm": lambda: L.BatchNorm1d(6),
    "BatchNorm, running": lambda: L.BatchNorm1d(6, statistics="running"),
}
each_norm = pytest.mark.parametrize("name", NORMS)
each_arithmetic = pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])

X = 0.02 * normal(7, 3, 47) + np.float32([[1], [-2], [0.5]])
TARGETS = normal(7, 6, 45, seed=1)


def model_of(name, **precision):
    model = pg.Sequential(L.Conv1d(3, 6, 3), NORMS[name](), input_shape=(3, 47))
    if "running" in name:
        seen = pg.Sequential(copy.deepcopy(model[0]), input_shape=(3, 47)).predict(X)
        model[1].running_mean.value = seen.mean((0, 2))
        model[1].running_var.value = seen.var((0, 2))
    model[1].precision = Precision(**precision)
    return model


def backward(model, micro_batch):
    trainer = pg.Trainer(model, pg.SGD(0.1), "mse", micro_batch)
    return trainer.backward(X, TARGETS), trainer.grads()


@each_norm
@each_arithmetic
@pytest.mark.parametrize("saved", ["sym:8", "asym:8/16"])
@pytest.mark.parametrize("micro_batch", [1, 4])
def test_gradients_survive_nearly_constant_channels(name, arithmetic, saved, micro_batch):
    fields = {"arithmetic": arithmetic, "rounding": "half_away"}
    exact_loss, exact = backward(model_of(name, **fields), micro_batch)
    loss, got = backward(model_of(name, saved=saved, **fields), micro_batch)
    assert loss == exact_loss
    for key in {"0.weight", "1.weight"} & exact.keys():
        expected = np.asarray(exact[key])
        assert np.linalg.norm(np.asarray(got[key]) - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["GroupNorm, plain", "BatchNorm"])
def test_dx_still_sums_to_zero_over_a_block(name):
    _, grads = backward(model_of(name, saved="sym:3"), 4)
    assert np.abs(grads["0.bias"]).max() < 1e-3 * np.abs(grads["0.weight"]).max()


class InputSavingNorm(L.GroupNorm):
    def _normalized(self, tape, x):
        return None


def test_check_layer_refuses_a_norm_that_packs_its_input():
    with pytest.raises(ConformanceError, match="'packed saved' check"):
        check_layer(InputSavingNorm(2, 4, affine=False), (4, 50))


@each_norm
def test_the_normalized_input_needs_no_float_copy(name, monkeypatch):
    def least():
        with pytest.raises(pg.BudgetError) as refusal:
            pg.Trainer(model_of(name, saved="sym:8"), pg.SGD(0.1), "mse", budget=0)
        return refusal.value.least

    normalized = least()
    monkeypatch.setattr(type(NORMS[name]()), "_normalized", InputSavingNorm._normalized)
    assert normalized <= least()


@pytest.mark.slow
@each_norm
@pytest.mark.parametrize(
    ("arithmetic", "saved"), [("float32", "sym:8"), ("sym_int32", "asym:8/16")]
)
def test_exported_c_agrees(name, arithmetic, saved, tmp_path):
    model = model_of(name, arithmetic=arithmetic, saved=saved)
    if "BatchNorm" in name:  # the job's samples spread far more than X
        model[1].running_var.value = np.full(6, 0.5)
    with pytest.raises(pg.BudgetError) as refusal:
        pg.Trainer(model, pg.SGD(0.1), "mse", budget=0)
    trainer = pg.Trainer(model, pg.SGD(0.1), "mse", 1, budget=refusal.value.least)
    job, start = random_job(model), model.state_dict()
    in_c = job.in_c(copy.deepcopy(trainer), tmp_path)
    assert_close(in_c, job.in_python(trainer), start, quantized=True)
