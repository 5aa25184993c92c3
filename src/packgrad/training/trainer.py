"""The calls that train a model, judge it, and save a run."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import Tensor, checks
from packgrad.core.errors import ArgumentError, ShapeError, StateError
from packgrad.core.loop import Counters
from packgrad.graph.binding import Binding, fresh_tensors, loop_for
from packgrad.graph.plan import Plan
from packgrad.training.batches import Batches, are_batches
from packgrad.training.fitting import (
    Callback,
    UsualBatch,
    check_one_at_a_time,
    run_epochs,
    warn_of_guessing,
)
from packgrad.training.front_cache import FrontCache
from packgrad.training.graphs import tracing_graph, weights_of
from packgrad.training.heads import TAUGHT
from packgrad.training.metrics import Evaluation, History, guessing_loss
from packgrad.training.model import Sequential
from packgrad.training.runner import Runner
from packgrad.training.samples import Samples, checked_targets
from packgrad.training.state import Snapshot

_USUAL_BATCH = UsualBatch(32)
#: A shorter fit is a trial, or a part of a longer run, so how it ends tells nothing.
_STEPS_TO_JUDGE = 30


class Trainer(Runner):
    """Trains `model` in place. `loss` is "cross_entropy", "binary_cross_entropy", "mse", "huber"
    or "reconstruction", which takes no `y`.

    `micro_batch` samples are in memory at once; 1 is what a device does. `seed` decides shuffling,
    dropout and stochastic rounding. `budget` bounds `memory.ram`, in bytes or as text such as
    "48KiB". A change to the model takes effect at the next batch.

    If `online`, each sample updates the weights during its own backward pass, and no gradient is
    stored. Such a trainer has `learn` and `fit`, and refuses `backward` and `step`.

    `class_weight` is a number for each class, or "balanced"; it and `label_smoothing` are as in
    PyTorch. `replay` is a store of examples for `remember` and `rehearse`.
    """

    def fit(
        self,
        x: ArrayLike | Iterable[Any],
        y: ArrayLike | None = None,
        epochs: int = 1,
        batch_size: int = _USUAL_BATCH,
        validation: tuple[ArrayLike, ArrayLike] | ArrayLike | None = None,
        shuffle: bool = True,
        progress: bool | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> History:
        """Trains for that many more epochs. Ctrl-C leaves the model as after the last whole step.

        In place of `x` and `y` it takes an iterable of batches `(x, y)`, each of which is a step.
        For an online trainer `batch_size` is 1, and can be nothing else.
        `validation` is a pair `(x, y)` to evaluate after each epoch. By default a progress bar
        shows on a terminal. `callbacks` is a list of those in `pg.callbacks`, or of your own.
        """
        epochs = checks.whole_number("epochs", epochs, least=0)
        is_chosen = not isinstance(batch_size, UsualBatch)
        if self._online and not is_chosen:
            batch_size = 1
        batch_size = checks.whole_number("batch_size", batch_size)
        if self._online:
            check_one_at_a_time("batch_size", batch_size)
        shuffle = checks.flag("shuffle", shuffle)
        progress = None if progress is None else checks.flag("progress", progress)
        callbacks = () if callbacks is None else callbacks
        if not isinstance(callbacks, list | tuple) or not all(
            isinstance(callback, Callback) for callback in callbacks
        ):
            raise ArgumentError(
                f"callbacks must be a list of pg.callbacks.Callback objects, but got {callbacks!r}"
            )
        validate = None
        if y is None and are_batches(x, self._model, self._loss):
            if is_chosen and not self._online:
                raise ArgumentError("batches have their own size, so leave batch_size out")
            batches = Batches(cast(Any, x), self._model, self._loss, epochs)
            train, count = partial(self._run_batches, batches), batches.expected()
            samples = None
        else:
            samples = self._samples(cast(ArrayLike, x), y)
            cache = FrontCache(samples, watchful=bool(callbacks)) if epochs > 1 else None
            train = partial(self._guarded, self._run_epoch, samples, cache, shuffle, batch_size)
            count = len(samples)
        if validation is not None:
            held_out = Samples.for_validation(self._model, self._loss, validation)
            validate = partial(self._evaluate, held_out)
        if samples is not None and self.class_weight == "balanced":
            self.balance(cast(ArrayLike, y))
        first_epoch, first_step = self._epoch, self._counters.steps
        history = run_epochs(self, epochs, count, train, validate, callbacks, progress, not samples)
        is_a_run = epochs > 1 and self._counters.steps - first_step >= _STEPS_TO_JUDGE
        if is_a_run and not any(callback._judges for callback in callbacks):
            # Early stopping may have gone back to an earlier epoch.
            last = min(self._epoch - first_epoch, len(history.loss)) - 1
            guess = partial(guessing_loss, self._model, self._loss, samples)
            warn_of_guessing(history, last, guess)
        return history

    def balance(self, y: ArrayLike) -> None:
        """Counts the weights of `class_weight="balanced"` from `y`, as `fit` does from arrays."""
        if self._class_weights is None or not self._class_weights.balanced:
            raise StateError("balance needs a trainer with class_weight='balanced'")
        shape, count = self._model.output_shape, len(np.atleast_1d(y))
        self._class_weights.balance(*checked_targets(y, count, shape, self._loss), shape)

    def learn(self, x: ArrayLike, y: ArrayLike | None = None, lr: float | None = None) -> float:
        """Takes one step for each of these samples, in order, and returns their mean loss."""
        samples = self._samples(x, y)
        if lr is None:
            self._schedule_watch.note_samples(self._optimizer, x)
        return self._guarded(self._feed, samples, None, 1, self._rate(lr))

    def backward(self, x: ArrayLike, y: ArrayLike | None = None) -> float:
        """Accumulates the gradients of these samples, and returns their mean loss."""
        self._check_batched("backward")
        loss = self._guarded(self._feed, self._samples(x, y))
        self._schedule_watch.note_samples(self._optimizer, x)
        return loss

    def remember(self, x: ArrayLike, y: ArrayLike) -> None:
        """Offers these examples to the replay store. It keeps all or none, and trains nothing."""
        self._alone(partial(self._remember, self._samples(x, y)))

    def rehearse(self, steps: int, lr: float | None = None) -> float:
        """Takes steps, each on one stored example of every class. Returns their mean loss."""
        steps = checks.whole_number("steps", steps)
        return self._guarded(self._rehearse, self._fresh_store(), steps, self._rate(lr))

    def score(self, x: ArrayLike) -> NDArray[np.float32]:
        """Each sample's reconstruction loss."""
        if self._loss.needs_targets:
            raise StateError(f"a score needs loss='reconstruction', but the loss is {self.loss!r}")
        results = self._inference.run(self._model, self._samples(x, None))
        return np.concatenate([result.outputs[:, 0] for result in results])

    def calibrate(self, x: ArrayLike, quantile: float = 0.99) -> float:
        """Sets `model.threshold` to that quantile of the scores of normal, held-out samples."""
        quantile = checks.real_number("quantile", quantile, most=1)
        threshold = self._model.threshold = float(np.float32(np.quantile(self.score(x), quantile)))
        return threshold

    def step(self, lr: float | None = None) -> None:
        """Updates from the mean of the gradients since the last step, and zeroes them."""
        self._check_batched("step")
        self._guarded(self._step, self._rate(lr))

    def end_epoch(self) -> None:
        """Counts an epoch of your own loop of `backward` and `step`, which moves a schedule on."""
        self._alone(self._count_epoch)
        self._schedule_watch.active = False

    def grads(self) -> dict[str, Tensor]:
        """Copies of the gradient sums so far, for the parameters that train."""
        self._check_batched("grads")
        if self._counters.pending:
            self._guarded(self._current)
        weights = weights_of(self._model)
        tensors = fresh_tensors(self.plan.graph, self._tensors | weights)
        return {key: tensors[f"{key}.grad"].copy() for key in weights if f"{key}.grad" in tensors}

    def evaluate(self, x: ArrayLike, y: ArrayLike | None = None) -> Evaluation:
        """The loss on these samples, and the scores that suit it. It changes nothing.

        With the reconstruction loss, `y` may mark each sample as normal (0) or an anomaly (1).
        """
        return self._evaluate(self._samples(x, y, Samples.for_evaluation))

    def trace(self, x: ArrayLike, y: ArrayLike | None = None) -> dict[str, NDArray[np.float32]]:
        """Every value of one sample's forward and backward pass, in execution order.

        Keys are like "3.fwd", "lossgrad", "3.agrad" (the gradient at layer 3's output) and
        "3.weight.grad". Backward keys exist only for what ran. No training state changes.
        """
        samples = self._samples(x, y)
        if len(samples) != 1:
            raise ShapeError(f"trace takes one sample, but got {len(samples)}; pass x[:1], y[:1]")
        plan = Plan(tracing_graph(self._model, self._loss, self._online))
        tensors = weights_of(self._model) | self._loss_tensors()
        if TAUGHT in tensors:  # A trace teaches no class for good.
            tensors[TAUGHT] = tensors[TAUGHT].copy()
        binding = Binding(plan, fresh_tensors(plan.graph, tensors))
        counters = Counters()
        counters.seed = self.seed
        counters.samples = self._counters.samples + self._counters.pending
        loop_for(binding, counters).feed(samples.piece(range(1)), 0)
        return {name: binding.tensor(slot).numpy() for name, slot in plan.graph.probes.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that is needed to go on byte for byte. If that fails, an old file is kept."""
        from packgrad.training.checkpoints.saving import save_trainer

        save_trainer(self, path, Sequential, Trainer._reopened)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Trainer:
        """The trainer that `save` wrote, with its model as `.model`."""
        from packgrad.training.checkpoints.loading import opened, read_trainer

        with opened(path) as (document, arrays):
            return read_trainer(document, arrays, Sequential, Trainer._reopened)

    @staticmethod
    def _reopened(*arguments: Any, **options: Any) -> Trainer:
        """A trainer that checks its loss when it is first used."""
        trainer = Trainer.__new__(Trainer)
        trainer._loss_unchecked = True
        Trainer.__init__(trainer, *arguments, **options)
        return trainer

    # ---- Taking the state out and putting it back ----

    def snapshot(self) -> Snapshot:
        """A copy of the state as the next batch would find it. The trainer does not change."""
        return self._alone(self._snapshot)

    def restore(self, snapshot: Snapshot) -> None:
        """Sets weights, gradients, optimizer state and counters, or nothing if they do not fit."""
        if not isinstance(snapshot, Snapshot):
            raise ArgumentError(
                f"expected what snapshot() gives, but got {type(snapshot).__name__}"
            )
        snapshot.check_fits(self.snapshot())
        put_back = partial(self._put_back, snapshot)
        self._changing(put_back, repair=put_back)

    def copy_with(self, micro_batch: int, budget: int | None) -> Trainer:
        """An independent trainer in the same state."""
        snapshot, optimizer = self.snapshot(), copy.copy(self._optimizer)
        options = self._options() | {"micro_batch": micro_batch, "budget": budget}
        options["replay"] = copy.deepcopy(self._replay)
        other = Trainer._reopened(self._model.copy(), optimizer, **options)
        other.restore(snapshot)
        return other

    def _options(self) -> dict[str, Any]:
        """The constructor's arguments after the model and the optimizer, in order."""
        names = ("loss", "micro_batch", "seed", "budget", "online", "class_weight", "replay")
        return {name: getattr(self, name) for name in (*names, "label_smoothing")}

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self._model, self._optimizer, *self._options().values())
        return type(self), arguments, self.snapshot()

    def __setstate__(self, snapshot: Snapshot) -> None:
        self.restore(snapshot)
