"""Tiles, overwriting, pipelines and peepholes in exported C, against C that uses none of them."""

from dataclasses import replace

import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.graph.planning.plan import Plan
from packgrad.graph.planning.targets import DEVICE
from support.firmware import assert_close, random_job
from support.guarded_arena import guarded_runner
from support.tiled_models import USUAL_SEEDS, at_budgets, plan_of, seeds, tiled_model

pytestmark = pytest.mark.slow


def assert_same_as_whole(model, trainers, tmp_path, monkeypatch, online=False):
    runner = guarded_runner(monkeypatch)
    start, job = model.state_dict(), random_job(model, steps=1)
    with monkeypatch.context() as untiled:
        untiled.setattr("packgrad.graph.planning.memory.DEVICE", replace(DEVICE, tiles=False))
        trainer = pg.Trainer(model.copy(), pg.SGD(0.1), "mse", online=online)
        whole = job.in_c(trainer, tmp_path / "whole", runner)
    for index, trainer in enumerate(trainers):
        tiled = job.in_c(trainer, tmp_path / str(index), runner)
        # The forward pass keeps the order of its sums, so the losses before the step are equal.
        before = slice(1 if online else 2)
        assert tiled.losses[before].tobytes() == whole.losses[before].tobytes()
        assert_close(tiled, whole, start, quantized=True)


@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS))
def test_a_budget_changes_no_result(seed, tmp_path, monkeypatch):
    model = tiled_model(seed)
    assert_same_as_whole(model, at_budgets(model)[: 1 + (seed % 4 == 2)], tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("wires", "saved", "online"), [("sym:10", None, True), ("asym:12/24", "sym:11/16", False)]
)
def test_every_kernel_with_peepholes_gives_the_same(wires, saved, online, tmp_path, monkeypatch):
    layers = [L.Conv2d(2, 4, 1), L.BatchNorm2d(4), L.Conv2d(4, 24, 3, padding=1, groups=4)]
    layers += [L.Conv2d(24, 24, 3, padding=1, groups=24), L.BatchNorm2d(24, statistics="running")]
    layers += [L.GroupNorm(1, 24), L.Pad((1, 2, -1, 0), 0.5), L.Permute(0, 1, 3, 2)]
    layers += [L.MaxPool2d(2, 1), L.LayerNorm([8, 3]), L.AdaptiveAvgPool2d((5, 4))]
    layers += [L.Reshape(24, 20), L.Linear(20, 5), L.Softmax(), L.Flatten(), L.Linear(120, 3)]
    model = pg.Sequential(*layers, input_shape=(2, 5, 6))
    model.set_precision(wires=wires, saved=saved, weights="sym:12")
    # Every op keeps its least scratch, even where there is room.
    monkeypatch.setattr(Plan, "_use_room", lambda plan, room: None)
    used = {
        t.op.kernel.name for t in plan_of(model, None).tasks if t.schedule.peepholes is not None
    }
    assert used >= {
        *("ConvForward", "ConvInputGrad", "ConvWeightGrad", "ChannelSums", "Move"),
        *("LinearForward", "LinearInputGrad", "LinearWeightGrad"),
        *("MaxPool", "MaxPoolWinners", "AvgPool", "AvgPoolGrad"),
        *("NormStats", "NormForward", "NormInputGrad", "NormWeightGrad"),
        "RunningInputGrad",
    }
    trainer = pg.Trainer(model.copy(), pg.SGD(0.1), "mse", online=online)
    assert_same_as_whole(model, [trainer], tmp_path, monkeypatch, online)


@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS)[:3])
def test_a_budget_changes_no_online_result(seed, tmp_path, monkeypatch):
    model = tiled_model(seed).unfreeze()
    trainers = at_budgets(model, online=True)[:1]
    assert_same_as_whole(model, trainers, tmp_path, monkeypatch, online=True)


def test_a_transposed_convolution_keeps_the_order_of_its_sums(tmp_path, monkeypatch):
    model = pg.Sequential(pg.layers.ConvTranspose1d(8, 5, 5, stride=2), input_shape=(8, 40))
    model.set_precision(inputs="sym:8", weights="sym:8")
    assert_same_as_whole(model, at_budgets(model)[:1], tmp_path, monkeypatch)
