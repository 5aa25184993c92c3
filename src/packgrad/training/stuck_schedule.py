"""Notices a loop of `backward` and `step` that never ends an epoch."""

from __future__ import annotations

import warnings

import numpy as np
from numpy.typing import ArrayLike

from packgrad.support.alerts import warn
from packgrad.training.optimizers import Optimizer

# Samples that keep coming back show that epochs are passing. A stream only shows its length.
_REMEMBERED, _RETURNS = 256, 2
_FEWEST_STEPS, _MOST_STEPS = 10, 10_000


class ScheduleWatch:
    def __init__(self) -> None:
        #: False once it has warned, or the loop has shown that it ends its epochs.
        self.active = True
        self.reset()

    def reset(self) -> None:
        self._seen: set[int] = set()
        self._returns = self._steps = 0

    def note_samples(self, optimizer: Optimizer, x: ArrayLike) -> None:
        if self.active and callable(optimizer.lr):
            rows = {hash(row.tobytes()) for row in np.asarray(x)}
            self._returns += len(rows & self._seen)
            self._seen.update(sorted(rows - self._seen)[: _REMEMBERED - len(self._seen)])

    def note_step(self, optimizer: Optimizer, epoch: int) -> None:
        """For a step that takes its rate from the optimizer."""
        if not self.active or not self._seen:
            return
        self._steps += 1
        repeats = self._returns >= _RETURNS * len(self._seen)
        if self._steps >= (_FEWEST_STEPS if repeats else _MOST_STEPS):
            self.active = False
            if _would_change(optimizer, epoch):
                warn(
                    f"the learning rate schedule has stayed at epoch {epoch} for {self._steps:,} "
                    "steps; call trainer.end_epoch() after each pass over the data"
                )


def _would_change(optimizer: Optimizer, epoch: int) -> bool:
    with warnings.catch_warnings(action="ignore"):  # of a schedule that has ended
        now = optimizer.lr_at(epoch)
        try:
            return any(optimizer.lr_at(epoch + 2**power) != now for power in range(20))
        except Exception:  # A user's function, such as a table of rates, may not reach that far.
            return True
