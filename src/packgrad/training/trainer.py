"""Training: gradients, optimizer state, and the plan that uses them."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import Tensor, checks
from packgrad.core.errors import ArgumentError, ShapeError, StateError
from packgrad.core.loop import Backup, Counters, Loop
from packgrad.core.program import Program
from packgrad.core.tensor import location_of
from packgrad.graph.binding import Binding, backup_for, fresh_tensors, loop_for
from packgrad.graph.folds import FoldedTensors
from packgrad.graph.memory import Memory, account
from packgrad.graph.plan import Plan
from packgrad.registry.layer import named_parameters, walk
from packgrad.training.budget import Setup, check_budget, parse_budget
from packgrad.training.fitting import Callback, UsualBatch, check_one_at_a_time, run_epochs
from packgrad.training.front_cache import FrontCache
from packgrad.training.graphs import tracing_graph, training_graph, weights_of
from packgrad.training.guard import alone
from packgrad.training.heads import free_output, freed_precisions
from packgrad.training.inference import Inference, Watch
from packgrad.training.losses import LOSSES
from packgrad.training.metrics import Evaluation, History, evaluation
from packgrad.training.model import Sequential
from packgrad.training.optimizers import Optimizer
from packgrad.training.samples import Samples
from packgrad.training.state import Snapshot
from packgrad.training.stuck_schedule import ScheduleWatch

_Result = TypeVar("_Result")

_USUAL_BATCH = UsualBatch(32)


class _Bound(NamedTuple):
    """A plan that is ready to run."""

    plan: Plan
    loop: Loop
    zero_gradients: Program
    #: The precisions and frozen parameters that it was made for.
    settings: object
    #: The `id` of each parameter that it may write.
    written: frozenset[int]
    #: Whether the model's output still lies on a fixed grid, which the first sample ends.
    holds_output: bool
    folded: FoldedTensors


class Trainer:
    """Trains `model` in place. `loss` is "cross_entropy" or "mse".

    `micro_batch` samples are in memory at once; 1 is what a device does. `seed` decides shuffling,
    dropout and stochastic rounding. `budget` bounds `memory.ram`, in bytes or as text such as
    "48KiB". A change to the model takes effect at the next batch.

    If `online`, each sample updates the weights during its own backward pass, and no gradient is
    stored. Such a trainer has `learn` and `fit`, and refuses `backward` and `step`.
    """

    #: Set on a trainer from a file, which must open even if its loss refuses its model.
    _loss_unchecked = False

    def __init__(
        self,
        model: Sequential,
        optimizer: Optimizer,
        loss: str = "cross_entropy",
        micro_batch: int = 1,
        seed: int = 0,
        budget: int | str | None = None,
        online: bool = False,
    ) -> None:
        if not isinstance(model, Sequential) or not isinstance(optimizer, Optimizer):
            raise ArgumentError(
                "a Trainer takes a pg.Sequential and one of packgrad's optimizers, but got "
                f"{type(model).__name__} and {type(optimizer).__name__}"
            )
        self._model, self._optimizer = model, optimizer
        self._loss_name = checks.one_of("loss", loss, LOSSES)
        self._loss = LOSSES[loss]
        self._micro_batch = checks.whole_number("micro_batch", micro_batch)
        self._online = checks.flag("online", online)
        if self._online:
            check_one_at_a_time("micro_batch", self._micro_batch)
        self._counters = Counters()
        self._counters.seed = checks.seed_number(seed)
        self._budget = parse_budget(budget)
        self._epoch = 0
        #: Gradients and optimizer state, under the names of their slots.
        self._tensors: dict[str, Tensor] = {}
        #: For each parameter that trains, the steps taken before it began to.
        self._first_steps: dict[str, int] = {}
        self._backup = Backup([])
        self._inference = Inference(self._loss, self._micro_batch)
        #: What makes the state whole again, for as long as a change to it is unfinished.
        self._repair: Callable[[], None] | None = None
        self._schedule_watch = ScheduleWatch()
        self._watch = Watch()
        self._bind()
        if not self._loss_unchecked:
            self._check_loss()
        model._check_standardization()

    @property
    def model(self) -> Sequential:
        return self._model

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def loss(self) -> str:
        return self._loss_name

    @property
    def micro_batch(self) -> int:
        return self._micro_batch

    @property
    def seed(self) -> int:
        return self._counters.seed

    @property
    def budget(self) -> int | None:
        return self._budget

    @property
    def online(self) -> bool:
        return self._online

    @property
    def epoch(self) -> int:
        """How many whole epochs `fit` has run and `end_epoch` has ended."""
        return self._epoch

    @property
    def plan(self) -> Plan:
        """The next batch's plan. It is not bound, so a look at it costs no optimizer state."""
        return self._new_plan() if self._watch.changed(self._model) else self._bound.plan

    @property
    def memory(self) -> Memory:
        """The exact bytes that the next batch needs in the firmware, and as `.host` here."""
        return account(self.plan, self._budget)

    def fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        epochs: int = 1,
        batch_size: int = _USUAL_BATCH,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        shuffle: bool = True,
        progress: bool | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> History:
        """Trains for that many more epochs. Ctrl-C leaves the model as after the last whole step.

        For an online trainer `batch_size` is 1, and can be nothing else.
        `validation` is a pair `(x, y)` to evaluate after each epoch. By default a progress bar
        shows on a terminal. `callbacks` is a list of those in `pg.callbacks`, or of your own.
        """
        epochs = checks.whole_number("epochs", epochs, least=0)
        if self._online and isinstance(batch_size, UsualBatch):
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
        samples, validate = self._samples(x, y), None
        if validation is not None:
            held_out = Samples.for_validation(self._model, self._loss, validation)
            validate = partial(self._evaluate, held_out)
        cache = FrontCache(samples, watchful=bool(callbacks)) if epochs > 1 else None
        train = partial(self._guarded, self._run_epoch, samples, cache, shuffle, batch_size)
        return run_epochs(self, epochs, len(samples), train, validate, callbacks, progress)

    def learn(self, x: ArrayLike, y: ArrayLike, lr: float | None = None) -> float:
        """Takes one step for each of these samples, in order, and returns their mean loss."""
        samples = self._samples(x, y)
        if lr is None:
            self._schedule_watch.note_samples(self._optimizer, x)
        return self._guarded(self._feed, samples, None, 1, self._rate(lr))

    def backward(self, x: ArrayLike, y: ArrayLike) -> float:
        """Accumulates the gradients of these samples, and returns their mean loss."""
        self._check_batched("backward")
        loss = self._guarded(self._feed, self._samples(x, y))
        self._schedule_watch.note_samples(self._optimizer, x)
        return loss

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

    def evaluate(self, x: ArrayLike, y: ArrayLike) -> Evaluation:
        """The loss on these samples and, for classes, the scores. It changes nothing."""
        return self._evaluate(self._samples(x, y))

    def trace(self, x: ArrayLike, y: ArrayLike) -> dict[str, NDArray[np.float32]]:
        """Every value of one sample's forward and backward pass, in execution order.

        Keys are like "3.fwd", "lossgrad", "3.agrad" (the gradient at layer 3's output) and
        "3.weight.grad". Backward keys exist only for what ran. No training state changes.
        """
        samples = self._samples(x, y)
        if len(samples) != 1:
            raise ShapeError(f"trace takes one sample, but got {len(samples)}; pass x[:1], y[:1]")
        plan = Plan(tracing_graph(self._model, self._loss, self._online))
        binding = Binding(plan, fresh_tensors(plan.graph, weights_of(self._model)))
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

    def _snapshot(self) -> Snapshot:
        counters = self._counters
        if self._gradients_are_stale():
            raise StateError(
                "a precision or a frozen parameter changed between backward and step, so "
                "this trainer cannot be saved or copied; undo that change until after step"
            )
        tensors, first_steps = self._state_for(self.plan)
        return Snapshot(
            {name: tensor.copy() for name, tensor in tensors.items()},
            first_steps,
            self._epoch,
            counters.steps,
            counters.samples,
            counters.pending,
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Sets weights, gradients, optimizer state and counters, or nothing if they do not fit."""
        if not isinstance(snapshot, Snapshot):
            raise ArgumentError(
                f"expected what snapshot() gives, but got {type(snapshot).__name__}"
            )
        snapshot.check_fits(self.snapshot())
        put_back = partial(self._put_back, snapshot)
        self._changing(put_back, repair=put_back)

    def _put_back(self, snapshot: Snapshot) -> None:
        self._first_steps = dict(snapshot.first_steps)
        self._backup.forget()
        if snapshot.samples or snapshot.pending:
            free_output(self._model.layers)
        self._bind()
        for name, tensor in (self._tensors | weights_of(self._model)).items():
            location_of(tensor).fill_from(location_of(snapshot.tensors[name]))
        self._epoch, self._counters.steps = snapshot.epoch, snapshot.steps
        self._counters.samples, self._counters.pending = snapshot.samples, snapshot.pending

    def copy_with(self, micro_batch: int, budget: int | None) -> Trainer:
        """An independent trainer in the same state."""
        snapshot, optimizer = self.snapshot(), copy.copy(self._optimizer)
        settings = (self.loss, micro_batch, self.seed, budget, self.online)
        other = Trainer._reopened(self._model.copy(), optimizer, *settings)
        other.restore(snapshot)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        settings = (self.loss, self.micro_batch, self.seed, self.budget, self.online)
        return type(self), (self._model, self._optimizer, *settings), self.snapshot()

    def __setstate__(self, snapshot: Snapshot) -> None:
        self.restore(snapshot)

    # ---- Running ----

    def _alone(self, action: Callable[[], _Result], writes: bool = False) -> _Result:
        """Runs `action` on a whole state. If it `writes` the model, no other trainer may."""
        written: frozenset[int] = frozenset()
        if writes:
            written = self._written() if self._watch.changed(self._model) else self._bound.written

        def run() -> _Result:
            self._mend()  # A second Ctrl-C can cut a repair short.
            return action()

        return alone(self, written, run)

    def _changing(self, action: Callable[[], _Result], repair: Callable[[], None]) -> _Result:
        """Runs `action` alone, and `repair` if that does not finish."""

        def run() -> _Result:
            try:
                self._repair = repair
                result = action()
                self._repair = None
            except BaseException:
                self._mend()
                raise
            return result

        return self._alone(run, writes=True)

    def _mend(self) -> None:
        if self._repair is not None:
            self._repair()
            self._repair = None

    def _guarded(self, action: Callable[..., _Result], *arguments: object) -> _Result:
        """Runs `action` alone. If it fails, the gradients since the last step are dropped."""
        return self._changing(partial(action, *arguments), repair=self._drop_batch)

    def _drop_batch(self) -> None:
        self._backup.put_back()
        self._bound.zero_gradients.run()
        self._counters.pending = 0

    def _feed(
        self,
        samples: Samples,
        order: NDArray[np.int64] | None = None,
        batch_size: int = 0,
        lr: float = 0,
        advance: Callable[[int], None] | None = None,
        cache: FrontCache | None = None,
    ) -> float:
        self._current()
        if self._bound.holds_output:
            free_output(self._model.layers)
            self._bind()
        self._bound.folded.refresh()
        counters, loop = self._counters, self._bound.loop
        if cache is not None:
            graph, tensors = self._bound.plan.graph, self._tensors | weights_of(self._model)
            loop, samples = cache.shortcut(graph, tensors, self._loop_for) or (loop, samples)
        counters.loss, counters.due = 0, batch_size
        for piece in samples.pieces(self._micro_batch, batch_size, order):
            position, count = 0, len(piece.numbers)
            while position < count:
                start, position = position, loop.feed(piece, position, batch_size, lr)
                if advance is not None:
                    advance(position - start)
        return counters.loss / len(samples)

    def _run_epoch(
        self,
        samples: Samples,
        cache: FrontCache | None,
        shuffle: bool,
        batch_size: int,
        lr: float,
        advance: Callable[[int], None],
    ) -> float:
        order = None
        if shuffle:
            order = np.random.default_rng([self._epoch, self.seed]).permutation(len(samples))
        loss = self._feed(samples, order, batch_size, lr, advance, cache)
        if self._counters.pending:
            self._bound.loop.step(lr)
        self._count_epoch()
        return loss

    def _count_epoch(self) -> None:
        self._epoch += 1
        self._schedule_watch.reset()

    def _step(self, lr: float) -> None:
        if not self._counters.pending:
            raise StateError("there are no samples to take a step from; call backward first")
        self._current().step(lr)

    def _evaluate(self, samples: Samples) -> Evaluation:
        shape = self._model.output_shape
        return evaluation(
            self._inference.run(self._model, samples),
            classes=shape[0] if len(shape) == 1 else 0,
            certain=samples.has_labels or self._loss.needs_classes,
        )

    def _samples(self, x: ArrayLike, y: ArrayLike) -> Samples:
        if self._loss_unchecked:
            self._check_loss()
        samples = Samples.labelled(self._model, self._loss, x, y)
        self._model._check_standardization(x)
        return samples

    def _rate(self, lr: float | None) -> float:
        if lr is not None:
            return checks.real_number("lr", lr)
        self._schedule_watch.note_step(self._optimizer, self._epoch)
        return self._optimizer.lr_at(self._epoch)

    def _check_batched(self, call: str) -> None:
        if self._online:
            raise StateError(
                f"an online trainer stores no gradients, so it has no {call}; call learn(x, y) or "
                "fit, or trace to see the gradients of one sample"
            )

    def _check_loss(self) -> None:
        self._loss.check(self._model.layers, self._model.input_shape)
        self._loss_unchecked = False

    # ---- Keeping the plan current ----

    def _current(self) -> Loop:
        if self._watch.changed(self._model):
            if self._gradients_are_stale():
                raise StateError(
                    "a precision or a frozen parameter changed between backward and step, so "
                    "those gradients were dropped; make such changes after step"
                )
            self._bind()
        return self._bound.loop

    def _gradients_are_stale(self) -> bool:
        return bool(self._counters.pending) and self._settings() != self._bound.settings

    def _settings(self) -> object:
        return [
            (layer.precision, [parameter.trainable for parameter in layer.parameters().values()])
            for _, layer in walk(self._model.layers)
        ]

    def _written(self) -> frozenset[int]:
        parameters = named_parameters(self._model.layers).values()
        return frozenset(id(parameter) for parameter in parameters if not parameter.frozen)

    def _new_plan(self) -> Plan:
        setup = (self._model, self._loss, self._optimizer, self._micro_batch)
        return Plan(training_graph(*setup, self._first_step, self._online))

    def _first_step(self, key: str) -> int:
        return self._first_steps.get(key, self._counters.steps)

    def _state_for(self, plan: Plan) -> tuple[dict[str, Tensor], dict[str, int]]:
        """The tensors and first steps under `plan`. Only what still trains keeps its state."""
        if self._budget is not None and self._watch.changed(self._model):
            setup = Setup(self._model, self._optimizer, self._loss, self._micro_batch, self._online)
            check_budget(plan.recorded, self._budget, setup)
        weights = weights_of(self._model)
        tensors = weights | fresh_tensors(plan.graph, self._tensors | weights)
        trained = plan.graph.trained()
        return tensors, {key: self._first_step(key) for key in weights if key in trained}

    def _loop_for(self, binding: Binding) -> Loop:
        mean_size = self._loss.mean_size(self._model.output_shape)
        return loop_for(binding, self._counters, mean_size, self._backup)

    def _bind(self) -> None:
        """Plans anew."""
        plan, weights = self._new_plan(), weights_of(self._model)
        tensors, first_steps = self._state_for(plan)
        binding = Binding(plan, tensors)
        self._backup = backup_for(binding, self._backup)
        loop = self._loop_for(binding)
        zeroing = Program(step for step in binding.update if step.op.kernel is None)
        self._tensors = {name: tensor for name, tensor in tensors.items() if name not in weights}
        self._first_steps = first_steps
        holds_output = bool(freed_precisions(self._model.layers))
        self._bound = _Bound(
            plan, loop, zeroing, self._settings(), self._written(), holds_output, binding.folded
        )
        self._watch.note(self._model)
