"""Padding and slices beside a convolution, and turning a sample, cost no copy."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core.formats import fixed_grid
from packgrad.graph import passes
from packgrad.graph.passes.moving import move_in_readers, move_in_writers
from packgrad.model.losses import LOSSES
from packgrad.training.graphs import training_graph
from support.firmware import STEP, Job, assert_close

GRID = fixed_grid(0.02, -9)
#: Inputs, outputs and groups.
GROUPS = [(3, 5, 1), (4, 4, 4), (2, 6, 2)]


def normal(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def made(*layers, shape, int8):
    model = pg.Sequential(*layers, input_shape=shape)
    if int8:
        model.set_precision(arithmetic="int8", weights="sym:8/row", bias="float32", wires=GRID)
        model[0].set_precision(inputs=GRID)
    return model


def trainer_of(model, **options):
    return pg.Trainer(model.copy(), pg.SGD(0.1), "mse", **options)


def least_ram(model):
    with pytest.raises(pg.BudgetError) as refusal:
        trainer_of(model, budget=0)
    return trainer_of(model, budget=refusal.value.least).memory.ram


def moves_in(model):
    ops = passes.rewritten(training_graph(model, LOSSES["mse"], pg.SGD(0.1), 1)).ops
    return sum(bool(op.kernel and op.kernel.movement) for op in ops)


def results_of(model):
    trainer, x = trainer_of(model), normal((2, *model.input_shape))
    y = trainer.model.predict(x)
    trainer.backward(x, np.ones_like(y))
    return {"y": y} | {key: grad.numpy() for key, grad in trainer.grads().items()}


def assert_passes_change_nothing(model, monkeypatch, tolerance=1e-5):
    got = results_of(model)
    with monkeypatch.context() as patch:
        others = [one for one in passes.PASSES if one not in (move_in_readers, move_in_writers)]
        patch.setattr(passes, "PASSES", others)
        expected = results_of(model)
    for key, values in expected.items():
        allowed = tolerance * np.abs(values).max()
        np.testing.assert_allclose(got[key], values, 0, allowed, err_msg=f"{key} of {model}")


def padded_convolution(seed, int8):
    rng = np.random.default_rng(seed)

    def draw(least, most):
        return tuple(rng.integers(least, most + 1, 1 + seed % 2).tolist())

    kind, (inputs, outputs, groups) = [L.Conv1d, L.Conv2d][seed % 2], GROUPS[seed % 3]
    conv = kind(inputs, outputs, draw(1, 3), draw(1, 3), draw(0, 1), draw(1, 2), groups)
    pad = L.Pad(rng.permutation([0, 0, 1, 2, 5])[: 2 * kind.dims].tolist())
    return made(
        kind(2, inputs, 1), pad, conv, kind(outputs, 2, 1), shape=(2, *draw(5, 19)), int8=int8
    )


@pytest.mark.parametrize("int8", [False, True])
def test_a_convolution_absorbs_zeros_in_all_three_products(int8, monkeypatch):
    for seed in range(24):
        model = padded_convolution(seed, int8)
        assert moves_in(model) == 0
        assert_passes_change_nothing(model, monkeypatch)


def sliced_convolution(seed, int8):
    """The slice may begin late, as far as the padding reaches."""
    rng = np.random.default_rng(seed)

    def draw(least, most):
        return tuple(rng.integers(least, most + 1, 1 + seed % 2).tolist())

    kind, (inputs, outputs, groups) = [L.Conv1d, L.Conv2d][seed % 2], GROUPS[seed % 3]
    conv = kind(inputs, outputs, draw(1, 4), draw(1, 2), draw(2, 4), draw(1, 2), groups)
    dim, start, stop, step = rng.integers([-kind.dims, 0, -4, 1], [0, 2, 0, 4]).tolist()
    layers = [kind(2, inputs, 1), conv, L.Slice(dim, start, stop, step), kind(outputs, 2, 1)]
    return made(*layers, shape=(2, *draw(14, 25)), int8=int8)


@pytest.mark.parametrize("int8", [False, True])
def test_a_convolution_computes_only_what_a_slice_keeps(int8, monkeypatch):
    for seed in range(18):
        model = sliced_convolution(seed, int8)
        if int8:  # backward would ask the whole output where it was clamped
            model[:3].freeze()
        assert moves_in(model) == 0
        assert_passes_change_nothing(model, monkeypatch)


@pytest.mark.parametrize("layer", [L.Slice(2, 2, None), L.Slice(2, 9, 0, -1), L.Slice(1, 0, 2)])
def test_other_slices_are_copied(layer, monkeypatch):
    model = made(L.Conv1d(2, 2, 1), L.Conv1d(2, 3, 3, padding=1), layer, shape=(2, 12), int8=False)
    assert moves_in(model) == 2
    assert_passes_change_nothing(model, monkeypatch)


@pytest.mark.parametrize(
    "layer", [L.Pad((1, 0), 0.5), L.Pad((-1, 1)), L.Pad((0, 0, 0, 0, 1, 0)), L.Permute(0, 1, 3, 2)]
)
def test_it_absorbs_nothing_else(layer, monkeypatch):
    conv = L.Conv2d(layer.output_shape((2, 6, 6))[0], 3, 3)
    model = made(L.Conv2d(2, 2, 1), layer, conv, shape=(2, 6, 6), int8=False)
    assert moves_in(model) == (1 if getattr(layer, "value", 0) else 2)  # a gradient has no fill
    assert_passes_change_nothing(model, monkeypatch)


@pytest.mark.parametrize("int8", [False, True])
def test_padding_takes_no_ram(int8):
    def ram(*middle):
        return least_ram(made(L.Conv2d(2, 8, 1), *middle, shape=(2, 20, 20), int8=int8))

    assert ram(L.Pad((0, 1, 0, 1)), L.Conv2d(8, 8, 3, 2)) == ram(L.Conv2d(8, 8, 3, 2, "same"))


def turning(int8, standardized, reshaped):
    front = [L.Reshape(40, 30, 3)] * reshaped + [L.Permute(0, 3, 1, 2)]
    shape = (40, 90) if reshaped else (40, 30, 3)
    model = made(*front, L.MaxPool2d(10), L.Flatten(), L.Linear(36, 2), shape=shape, int8=int8)
    return model.standardize(np.arange(40) / 40, 1 + np.arange(40) / 9) if standardized else model


@pytest.mark.parametrize("reshaped", [False, True])
@pytest.mark.parametrize("standardized", [False, True])
@pytest.mark.parametrize("int8", [False, True])
def test_the_arena_holds_a_turned_sample_once(int8, standardized, reshaped, monkeypatch):
    model, sample = turning(int8, standardized, reshaped), 3600 * (1 if int8 else 4)
    assert sample < least_ram(model) < sample + 1500
    assert_passes_change_nothing(model, monkeypatch, tolerance=0)


def test_a_mobilenet_needs_only_its_two_largest_neighbouring_wires():
    def convolution(inputs, outputs, stride, groups):
        padding = [L.Pad((0, 1, 0, 1))] if stride == 2 else []
        return [*padding, L.Conv2d(inputs, outputs, 3, stride, 2 - stride, groups=groups), L.ReLU()]

    layers, inputs = [L.Permute(0, 3, 1, 2), *convolution(3, 8, 2, 1)], 8
    for outputs in (16, 32, 32, 64, 64, *[128] * 6, 256, 256):
        layers += convolution(inputs, inputs, 2 if 16 <= inputs < outputs else 1, inputs)
        layers += [L.Conv2d(inputs, outputs, 1), L.ReLU()]
        inputs = outputs
    layers += [L.AdaptiveAvgPool2d(1), L.Flatten(), L.Linear(256, 2)]
    model = made(*layers, shape=(96, 96, 3), int8=True)
    model[:-1].freeze()
    memory = trainer_of(model).memory
    assert memory.activations <= (8 + 16) * 48 * 48 + 64  # with their grids, and the label
    assert memory.ram <= 73_728


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_exported_c_does_both(int8, tmp_path):
    layers = [L.Permute(0, 3, 1, 2), L.Pad((0, 1, 0, 1)), L.Conv2d(3, 4, 3, 2)]
    layers += [L.Pad((3, 0, 0, 2)), L.Conv2d(4, 4, 3, 2, groups=4), L.Flatten(), L.Linear(24, 2)]
    model = made(*layers, shape=(6, 10, 3), int8=int8).standardize(np.arange(6), np.arange(2, 8))
    x = 3 * normal((2, 6, 10, 3))
    job = Job(x, normal((2, 2)), [0, 1, STEP], x)
    expected = job.in_python(trainer_of(model))
    assert_close(job.in_c(trainer_of(model), tmp_path), expected, model.state_dict(), int8)
