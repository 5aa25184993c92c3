"""Training one configuration with one seed."""

from __future__ import annotations

import math
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from packgrad.core.errors import NonFiniteError
from packgrad.learning.snapshot import Snapshot
from packgrad.model.sequential import Sequential
from packgrad.searching.configuration import Configuration
from packgrad.training.fitting import Callback, Fit
from packgrad.training.optimizers import Optimizer
from packgrad.training.trainer import Trainer

#: Samples, and their labels or targets if they have any.
Pair = tuple[NDArray[Any], NDArray[Any] | None]


@dataclass(eq=False, repr=False)
class Problem(Callback):
    """What all trials of a search share. As their callback, it can end them."""

    model: Sequential
    optimizer: Optimizer
    training: Pair
    validation: Pair
    loss: str
    batch_size: int
    budget: int | None
    #: Setting it ends the trials that run in this process.
    abandoned: bool = False

    def on_fit_begin(self, fit: Fit) -> None:
        fit.warn_of_guessing = False  # Many trials are poor, and the result has its own caveats.

    def on_samples(self, fit: Fit, count: int) -> None:
        # Only the main thread sees Ctrl-C, so a trainer in another one has to be told.
        if self.abandoned:
            raise CancelledError

    def trainer(self, configuration: Configuration, seed: int) -> Trainer:
        model = self.model.copy()
        optimizer = configuration.apply(model, self.optimizer)
        return Trainer(
            model, optimizer, self.loss, seed=seed, budget=self.budget, online=configuration.online
        )


@dataclass(frozen=True)
class Outcome:
    """A score and the state that reached it, or else a failure."""

    epochs: int
    seconds: float
    score: float | None = None
    metric: str | None = None
    failure: str | None = None
    snapshot: Snapshot | None = None


@dataclass(frozen=True)
class Trial:
    configuration: Configuration
    seed: int
    epochs: int
    #: The same trial after fewer epochs. Going on from it gives the same bytes as starting anew.
    start: Outcome | None = None


def run_trial(problem: Problem, trial: Trial) -> Outcome:
    began = time.perf_counter()
    trainer = problem.trainer(trial.configuration, trial.seed)
    if trial.start is not None and trial.start.snapshot is not None:
        trainer.restore(trial.start.snapshot)
        began -= trial.start.seconds
    try:
        remaining = trial.epochs - trainer.epoch
        batch_size = 1 if trial.configuration.online else problem.batch_size
        trainer.fit(*problem.training, remaining, batch_size, progress=False, callbacks=[problem])
        result = trainer.evaluate(*problem.validation)
        if not math.isfinite(result.loss):
            raise NonFiniteError(f"the validation loss is {result.loss}")
    except NonFiniteError as error:
        failure = f"diverged with seed {trial.seed}: {error}"
        return Outcome(trainer.epoch, time.perf_counter() - began, failure=failure)
    # An autoencoder's accuracy would rest on a threshold from before this training.
    has_targets = problem.training[1] is not None
    score, metric = (result.accuracy, "accuracy") if has_targets else (result.auc, "ROC area")
    if score is None:
        score, metric = -result.loss, "negative loss"
    seconds = time.perf_counter() - began
    return Outcome(trainer.epoch, seconds, float(score), metric, snapshot=trainer.snapshot())
