"""Training one configuration with one seed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import NonFiniteError
from packgrad.searching.configuration import Configuration
from packgrad.training.model import Sequential
from packgrad.training.optimizers import Optimizer
from packgrad.training.samples import Samples
from packgrad.training.state import Snapshot
from packgrad.training.trainer import Trainer

Pair = tuple[NDArray[Any], NDArray[Any]]


@dataclass(eq=False, repr=False)
class Problem:
    """What all trials of a search share."""

    model: Sequential
    optimizer: Optimizer
    training: Pair
    validation: Pair
    loss: str
    batch_size: int
    budget: int | None
    #: Setting it ends the trials that run in this process.
    abandoned: bool = False

    def trainer(
        self, configuration: Configuration, seed: int, kind: Callable[..., Trainer] = Trainer
    ) -> Trainer:
        model = self.model.copy()
        optimizer = configuration.apply(model, self.optimizer)
        return kind(model, optimizer, self.loss, seed=seed, budget=self.budget)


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


class _Abandonable(Trainer):
    """Only the main thread sees Ctrl-C, so a trainer in another one has to be told."""

    def __init__(self, problem: Problem, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._problem = problem

    def _run_epoch(
        self,
        samples: Samples,
        order: NDArray[np.int64] | None,
        batch_size: int,
        advance: Callable[[int], None],
    ) -> float:
        def check(_: int) -> None:
            if self._problem.abandoned:
                raise CancelledError

        return super()._run_epoch(samples, order, batch_size, check)


def run_trial(problem: Problem, trial: Trial) -> Outcome:
    began = time.perf_counter()
    trainer = problem.trainer(trial.configuration, trial.seed, partial(_Abandonable, problem))
    if trial.start is not None and trial.start.snapshot is not None:
        trainer.restore(trial.start.snapshot)
        began -= trial.start.seconds
    try:
        remaining = trial.epochs - trainer.epoch
        trainer.fit(*problem.training, remaining, problem.batch_size, progress=False)
        result = trainer.evaluate(*problem.validation)
        if not math.isfinite(result.loss):
            raise NonFiniteError(f"the validation loss is {result.loss}")
    except NonFiniteError as error:
        failure = f"diverged with seed {trial.seed}: {error}"
        return Outcome(trainer.epoch, time.perf_counter() - began, failure=failure)
    score, metric = (
        (-result.loss, "negative loss")
        if result.accuracy is None
        else (result.accuracy, "accuracy")
    )
    seconds = time.perf_counter() - began
    return Outcome(trainer.epoch, seconds, float(score), metric, snapshot=trainer.snapshot())
