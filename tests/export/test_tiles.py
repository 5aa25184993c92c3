"""Tiles, overwriting and streams in exported C, against C that uses none of them."""

from dataclasses import replace

import pytest

import packgrad as pg
from packgrad.graph.targets import DEVICE
from support.firmware import assert_close, random_job
from support.guarded_arena import guarded_runner
from support.tiled_models import SEEDS, at_budgets, tiled_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", SEEDS)
def test_a_budget_changes_no_result(seed, tmp_path, monkeypatch):
    model, runner = tiled_model(seed), guarded_runner(monkeypatch)
    start, job = model.state_dict(), random_job(model, steps=1)
    with monkeypatch.context() as untiled:
        untiled.setattr("packgrad.graph.memory.DEVICE", replace(DEVICE, tiles=False))
        whole = job.in_c(pg.Trainer(model.copy(), pg.SGD(0.1), "mse"), tmp_path / "whole", runner)
    for index, trainer in enumerate(at_budgets(model)[:2]):
        tiled = job.in_c(trainer, tmp_path / str(index), runner)
        # The forward pass keeps the order of its sums, so the losses before the step are equal.
        assert tiled.losses[:2].tobytes() == whole.losses[:2].tobytes()
        assert_close(tiled, whole, start, quantized=True)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_a_budget_changes_no_online_result(seed, tmp_path, monkeypatch):
    model, runner = tiled_model(seed).unfreeze(), guarded_runner(monkeypatch)
    start, job = model.state_dict(), random_job(model, steps=1)
    with monkeypatch.context() as untiled:
        untiled.setattr("packgrad.graph.memory.DEVICE", replace(DEVICE, tiles=False))
        trainer = pg.Trainer(model.copy(), pg.SGD(0.1), "mse", online=True)
        whole = job.in_c(trainer, tmp_path / "whole", runner)
    tiled = job.in_c(at_budgets(model, online=True)[0], tmp_path / "tiled", runner)
    assert_close(tiled, whole, start, quantized=True)
