"""Filling a replay store from data, and teaching classes with it as a device would."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.core import checks
from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.dataset import conventions_of
from packgrad.data.datasets.loading import Paths, listed_paths, load
from packgrad.data.preparing.outputs import admit, targets_for
from packgrad.training.trainer import Trainer

USUAL_STEPS = 200


class Lesson(NamedTuple):
    """What `teach` gives."""

    samples: int
    #: The mean over the steps.
    loss: float
    notes: list[str]


def teach(
    trainer: Trainer,
    paths: Paths,
    steps: int = USUAL_STEPS,
    lr: float | None = None,
    **reading: Any,
) -> Lesson:
    """Offers the files' samples to the replay store, and rehearses. `reading` goes to `load`.

    A new class takes a spare output, or gets a new one. `lr` is by default the highest so far.
    """
    if not isinstance(trainer, Trainer) or trainer.replay is None:
        raise ArgumentError("teach takes a pg.Trainer that was made with replay=pg.Replay(...)")
    steps = checks.whole_number("steps", steps)
    if lr is None:
        lr = max(map(trainer.optimizer.lr_at, range(max(1, trainer.epoch))))
    lr, model = checks.real_number("lr", lr), trainer.model
    like = conventions_of(model, trainer.loss)
    like.growing = True
    data = load(sorted(listed_paths(paths)), model, like=like, loss=trainer.loss, **reading)
    notes = data.notes + admit(model, data.labels)
    remember_shuffled(trainer, data.x, targets_for(model, data))
    # Without its settings, the run cannot be resumed as if it were unbroken.
    trainer.record = trainer.record | {"settings": {}}
    return Lesson(len(data), trainer.rehearse(steps, lr), notes)


def remember_shuffled(trainer: Trainer, x: NDArray[Any], y: Any) -> None:
    """In a random order, since a store keeps the newest and the last windows are all alike."""
    order = np.random.default_rng(trainer.seed).permutation(len(x))
    trainer.remember(x[order], y[order])
