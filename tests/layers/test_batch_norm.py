"""BatchNorm trains as PyTorch does, or on running statistics that it leaves alone."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import parity
from packgrad.core.errors import PackgradError
from packgrad.pytorch import to_torch
from support.trainers import labelled, normal, weight_bytes

FLAT, PLANES = (4,), (4, 3, 5)
each_shape = pytest.mark.parametrize("shape", [FLAT, (4, 9), PLANES])
each_mode = pytest.mark.parametrize("mode", ["batch", "running", "frozen"])


def model_of(shape, mode="batch", **args):
    """The norm is layer 1, with values that hide no mistake."""
    first = [L.Linear(4, 4), L.Conv1d(4, 4, 1), L.Conv2d(4, 4, 1)][len(shape) - 1]
    kind = L.BatchNorm2d if len(shape) == 3 else L.BatchNorm1d
    norm = kind(4, statistics="running" if mode == "running" else "batch", **args)
    head = (L.Tanh(), L.Flatten(), L.Linear(int(np.prod(shape)), 3))
    model = pg.Sequential(first, norm, *head, input_shape=shape)
    for seed, parameter in enumerate(norm.parameters().values()):
        parameter.value = np.abs(normal(4, seed=seed)) + 0.3
    if mode == "frozen":
        norm.freeze()
    return model


def trainer_of(model, micro_batch=4):
    return pg.Trainer(model, pg.SGD(0.1), micro_batch=micro_batch)


def statistics_of(model):
    return model[1].running_mean.value.numpy().tolist(), model[1].running_var.value.numpy().tolist()


def assert_trains_like_torch(model, count, takes_batch_statistics, micro_batch=4):
    """Two steps, each on `count` samples."""
    torch = pytest.importorskip("torch")
    module, trainer = to_torch(model).double(), trainer_of(model, micro_batch)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for seed in range(2):
        x, y = labelled(count, model.input_shape, seed)
        optimizer.zero_grad()
        total = 0
        parts = torch.tensor(x).double().split(micro_batch), torch.tensor(y).split(micro_batch)
        for xs, ys in zip(*parts, strict=True):
            module[1].train(takes_batch_statistics(len(xs)))
            total += torch.nn.functional.cross_entropy(module(xs), ys, reduction="sum") / count
        total.backward()
        optimizer.step()
        assert trainer.backward(x, y) == pytest.approx(total.item(), rel=1e-5)
        trainer.step()
        for key, values in model.state_dict().items():
            np.testing.assert_allclose(values, module.state_dict()[key], 1e-5, 1e-6, err_msg=key)
    expected = module.eval()(torch.tensor(x).double()).detach()
    np.testing.assert_allclose(model.predict(x), expected, 1e-5, 1e-5)


@each_shape
@each_mode
@pytest.mark.parametrize("args", [{}, {"affine": False}, {"momentum": 0.7, "eps": 0.1}])
def test_updates_and_running_statistics_are_those_of_torch(shape, mode, args):
    model = model_of(shape, mode, **args)
    before = statistics_of(model)
    assert_trains_like_torch(model, 11, lambda samples: mode == "batch")
    assert (statistics_of(model) == before) == (mode != "batch")


@each_shape
def test_a_last_micro_batch_with_one_value_per_channel_uses_the_running_statistics(shape):
    assert_trains_like_torch(model_of(shape), 5, lambda samples: samples > 1 or shape != FLAT)


@pytest.mark.parametrize("name", ["weight", "bias"])
def test_freezing_one_parameter_keeps_the_batch_statistics(name):
    assert_trains_like_torch(model_of(PLANES).freeze(f"1.{name}"), 8, lambda samples: True)


def test_the_mode_can_change_between_steps():
    model, data = model_of(PLANES), labelled(4, PLANES)
    trainer = trainer_of(model)

    def moves():
        before = statistics_of(model)
        trainer.fit(*data)
        return statistics_of(model) != before

    model[1].freeze()
    assert not moves()
    model[1].unfreeze()
    assert moves()
    model[1].statistics = "running"
    assert not moves()
    assert model.copy()[1].statistics == "running"


@each_shape
@pytest.mark.filterwarnings("error")
def test_a_micro_batch_of_one_trains_as_torch_does_in_evaluation_mode(shape):
    assert_trains_like_torch(model_of(shape), 3, lambda samples: False, micro_batch=1)


@pytest.mark.parametrize("mode", ["running", "frozen"])
def test_running_statistics_give_the_same_gradients_at_any_micro_batch(mode):
    one, many = (trainer_of(model_of(FLAT, mode), size) for size in (1, 4))
    assert one.backward(*labelled(7, FLAT)) == pytest.approx(many.backward(*labelled(7, FLAT)))
    for key, gradient in one.grads().items():
        np.testing.assert_allclose(many.grads()[key].numpy(), gradient.numpy(), 1e-5, 1e-6)


@each_shape
def test_looking_at_a_model_changes_no_statistics(shape):
    model, (x, y) = model_of(shape), labelled(6, shape)
    trainer, before = trainer_of(model), weight_bytes(model)
    trainer.trace(x[:1], y[:1])
    trainer.evaluate(x, y)
    model.predict(x)
    assert weight_bytes(model) == before


@each_shape
def test_a_micro_batch_that_overflows_leaves_the_statistics_as_they_were(shape):
    model, (x, y) = model_of(shape), labelled(4, shape)
    before = statistics_of(model)
    with pytest.raises(PackgradError):
        trainer_of(model).backward(x * 1e30, y)
    assert statistics_of(model) == before


def test_statistics_that_no_batch_would_change_count_as_flash():
    flash = [trainer_of(model_of(PLANES, m)).memory.flash for m in ("batch", "running", "frozen")]
    assert flash == [0, 2 * 4 * 4, 4 * 4 * 4]


def test_a_frozen_layer_saves_no_input():
    def saves_input(mode):
        memory = trainer_of(model_of(PLANES, mode).set_precision(saved="sym:8")).memory
        return "1: saved input" in {buffer.name for buffer in memory._buffers}

    assert saves_input("running")
    assert not saves_input("frozen")
    running, frozen = (trainer_of(model_of(PLANES, m)).memory for m in ("running", "frozen"))
    assert running.activations - frozen.activations >= 4 * np.prod(PLANES)  # of one sample


@each_shape
@each_mode
@pytest.mark.parametrize("twin", ["torch", "float"])
def test_the_parity_checker_follows_the_mode(shape, mode, twin):
    if twin == "torch":
        pytest.importorskip("torch")
    model = model_of(shape, mode)
    before = weight_bytes(model)
    report = parity.compare_with_twin(model, *labelled(1, shape), twin)
    assert report.ok, str(report)
    assert weight_bytes(model) == before


def test_a_bias_that_the_norm_cancels_is_judged_by_its_terms():
    layers = L.Conv2d(4, 4, 1), L.GroupNorm(4, 4), L.Tanh(), L.Flatten(), L.Linear(60, 3)
    model, sample = pg.Sequential(*layers, input_shape=PLANES), labelled(1, PLANES)
    reference = trainer_of(model).trace(*sample)
    for error, verdict in ((1e-5, None), (1e-2, "0.bias.grad")):
        off = reference["0.bias.grad"] + error * np.abs(reference["0.agrad"]).sum() / 4
        report = parity.compare(reference | {"0.bias.grad": off}, reference)
        assert report.first_divergence == verdict
    assert parity.compare_with_twin(model.set_precision(wires="sym:8"), *sample, "float").ok
