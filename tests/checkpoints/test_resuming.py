"""Training goes on from a file, a pickle or a copy as if it had never stopped."""

import copy
import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

import packgrad as pg
from packgrad.core.errors import ArgumentError, StateError
from packgrad.registry import revisions
from support.checkpoint_files import OPTIMIZERS, put_together, state_of, take_apart, varied_trainer
from support.needs import ROOT
from support.trainers import labelled, small_trainer

X, Y = labelled(22)
RESUME = """
import sys, numpy as np, packgrad as pg
data = np.load(sys.argv[1])
for path in sys.argv[2:]:
    trainer = pg.Trainer.load(path)
    trainer.fit(data["x"], data["y"], epochs=2, batch_size=8)
    trainer.save(path)
"""


@pytest.fixture(params=["file", "pickle", "deepcopy"])
def clone(request, tmp_path):
    def through_file(trainer):
        trainer.save(tmp_path / "t")
        return pg.Trainer.load(tmp_path / "t")

    ways = {"file": through_file, "pickle": lambda t: pickle.loads(pickle.dumps(t))}
    return ways.get(request.param, copy.deepcopy)


def test_two_epochs_and_two_in_a_new_process_equal_four(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    for name in OPTIMIZERS:
        trainer = varied_trainer(name)
        trainer.fit(X, Y, epochs=2, batch_size=8)
        trainer.save(tmp_path / name)
    subprocess.run(
        [sys.executable, "-c", RESUME, "data.npz", *OPTIMIZERS], cwd=tmp_path, check=True
    )
    for name in OPTIMIZERS:
        unbroken = varied_trainer(name)
        unbroken.fit(X, Y, epochs=4, batch_size=8)
        assert state_of(pg.Trainer.load(tmp_path / name)) == state_of(unbroken)
        unbroken.save(tmp_path / "unbroken")
        assert (tmp_path / "unbroken").read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_gradients_that_wait_for_a_step_are_kept(clone, optimizer):
    trainer = varied_trainer(optimizer)
    trainer.fit(X, Y)
    trainer.backward(X[:6], Y[:6])
    before, twin = state_of(trainer), clone(trainer)
    twin.backward(X[6:10], Y[6:10])
    twin.step()
    assert state_of(trainer) == before != state_of(twin)
    trainer.backward(X[6:10], Y[6:10])
    trainer.step()
    assert state_of(twin) == state_of(trainer)


def test_settings_are_kept(clone):
    trainer = small_trainer(loss="mse", micro_batch=3, seed=2**64 - 1, budget="1MiB")
    trainer.optimizer.lr = pg.schedules.Exponential(0.1, 0.9)
    twin = clone(trainer)
    for name in ("optimizer", "loss", "micro_batch", "seed", "budget", "memory"):
        assert getattr(twin, name) == getattr(trainer, name)


@pytest.mark.parametrize("batches_since", [0, 1])
def test_changes_to_the_model_count_whether_or_not_a_batch_has_run(clone, batches_since):
    trainer = varied_trainer()
    trainer.fit(X, Y, batch_size=8)
    trainer.model.unfreeze()[1].freeze()
    trainer.model[6].set_precision(weights="sym:6/8", grads="float32")
    trainer.model[5].p = 0.5
    trainer.fit(X, Y, epochs=batches_since)
    twin = clone(trainer)
    for each in (trainer, twin):
        each.fit(X, Y, batch_size=8)
    assert state_of(twin) == state_of(trainer)
    assert twin.snapshot().first_steps["0.bias"] == 3


def test_a_change_between_backward_and_step_is_refused_and_drops_nothing(clone):
    trainer = small_trainer()
    trainer.backward(X, Y)
    before = state_of(trainer)
    trainer.model[0].freeze()
    with pytest.raises(StateError, match="between backward and step"):
        clone(trainer)
    trainer.model[0].unfreeze()
    assert state_of(clone(trainer)) == before


def test_a_foreign_schedule_is_refused_by_name(tmp_path):
    def warm_up(epoch):
        return 0.1

    trainer = small_trainer()
    trainer.optimizer.lr = warm_up
    with pytest.raises(ArgumentError, match=r"lr: .*warm_up cannot be stored"):
        trainer.save(tmp_path / "t")
    assert not list(tmp_path.iterdir())


def test_a_trainer_file_gives_its_model_but_a_model_file_no_trainer(tmp_path):
    trainer = varied_trainer()
    trainer.save(tmp_path / "t")
    assert np.array_equal(pg.load(tmp_path / "t").predict(X), trainer.model.predict(X))
    trainer.model.save(tmp_path / "m")
    with pytest.raises(pg.FileFormatError, match=r"without training state.*pg\.load"):
        pg.Trainer.load(tmp_path / "m")


def test_a_snapshot_restores_everything_or_nothing():
    trainer = varied_trainer()
    trainer.fit(X, Y)
    snapshot, then = trainer.snapshot(), state_of(trainer)
    trainer.fit(X, Y)
    now = state_of(trainer)
    wrong = {**snapshot.tensors, "6.bias": pg.Tensor.zeros(4)}
    with pytest.raises(pg.ShapeError, match=r"6\.bias"):
        trainer.restore(dataclasses.replace(snapshot, tensors=wrong))
    assert state_of(trainer) == now
    trainer.restore(snapshot)
    assert state_of(trainer) == then
    trainer.fit(X, Y)
    assert state_of(trainer) == now


def test_revisions_from_another_process_cannot_hide_a_change():
    trainer = small_trainer()
    trainer.model[0].weight._revision = revisions.latest + 10**6
    twin = pickle.loads(pickle.dumps(trainer))
    assert twin.model[0].weight._revision <= revisions.latest


def test_a_file_whose_budget_has_become_too_small_opens_with_a_warning(tmp_path):
    content = (ROOT / "tests/checkpoints/data/tight_budget_v1.safetensors").read_bytes()
    header, document, data = take_apart(content)
    document["trainer"]["budget"] //= 2
    (path := tmp_path / "file").write_bytes(put_together(header, document, data))
    with pytest.warns(UserWarning, match="budget was raised"):
        trainer = pg.Trainer.load(path)
    assert trainer.budget == trainer.memory.ram
    trainer.backward(np.ones((1, 12, 4)), np.ones((1, 12, 4)))
