"""What a trainer holds: gradients, optimizer state, and the plan that uses them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import Tensor, checks
from packgrad.core.errors import ArgumentError, StateError
from packgrad.core.loop import Backup, Counters, Loop
from packgrad.core.program import Program
from packgrad.core.tensor import location_of
from packgrad.graph.binding import Binding, backup_for, fresh_tensors, loop_for
from packgrad.graph.folds import FoldedTensors
from packgrad.graph.memory import Memory, account
from packgrad.graph.plan import Plan
from packgrad.registry import Parameter
from packgrad.registry.layer import named_parameters, walk
from packgrad.training.alerts import warn
from packgrad.training.batches import Batches
from packgrad.training.budget import Setup, check_budget, parse_budget
from packgrad.training.class_weights import ClassWeight, ClassWeights
from packgrad.training.fitting import (
    check_one_at_a_time,
)
from packgrad.training.front_cache import FrontCache
from packgrad.training.graphs import weights_of
from packgrad.training.guard import alone
from packgrad.training.heads import TAUGHT, free_output, freed_precisions, untaught
from packgrad.training.inference import Inference, Watch
from packgrad.training.losses import WEIGHTS, loss_named
from packgrad.training.metrics import Evaluation, evaluation
from packgrad.training.model import Sequential
from packgrad.training.optimizers import Optimizer
from packgrad.training.rehearsal import rehearsals, remember
from packgrad.training.replay import Replay, source_of
from packgrad.training.samples import Piece, Samples
from packgrad.training.state import Snapshot
from packgrad.training.stuck_schedule import ScheduleWatch

_Result = TypeVar("_Result")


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
    #: Whether it has spare classes in a head that does not train.
    cannot_teach: bool


class Runner:
    """The base of `Trainer`. It keeps the plan current, and the state whole whatever fails."""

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
        class_weight: ClassWeight | None = None,
        replay: Replay | None = None,
        label_smoothing: float = 0.0,
    ) -> None:
        if not isinstance(model, Sequential) or not isinstance(optimizer, Optimizer):
            raise ArgumentError(
                "a Trainer takes a pg.Sequential and one of packgrad's optimizers, but got "
                f"{type(model).__name__} and {type(optimizer).__name__}"
            )
        self._model, self._optimizer = model, optimizer
        self._loss = loss_named(loss, class_weight is not None, label_smoothing)
        self._class_weights = None
        if class_weight is not None:
            outputs = model.output_shape, model.classes
            self._class_weights = ClassWeights(class_weight, self._loss, *outputs)
        if replay is not None and not (isinstance(replay, Replay) and self._loss.needs_classes):
            raise ArgumentError(
                "replay takes a pg.Replay, and needs loss='cross_entropy'; got "
                f"{type(replay).__name__} and {loss!r}"
            )
        self._replay = replay
        if not self._loss.needs_targets:
            model.threshold = model.threshold  # A device keeps one, even if it is not set yet.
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
        #: The parameters that those belong to. One that takes another's place starts afresh.
        self._parameters: dict[str, Parameter] = {}
        self._backup = Backup([])
        self._inference = Inference(self._loss, self._micro_batch)
        #: What makes the state whole again, for as long as a change to it is unfinished.
        self._repair: Callable[[], None] | None = None
        self._schedule_watch = ScheduleWatch()
        self._watch = Watch(lambda: replay and replay._revision)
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
        return self._loss.name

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
    def class_weight(self) -> str | list[float] | None:
        weights = self._class_weights
        return None if weights is None else weights.argument(self._model.output_shape)

    @property
    def label_smoothing(self) -> float:
        return self._loss.smoothing

    @property
    def replay(self) -> Replay | None:
        return self._replay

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

    def _snapshot(self) -> Snapshot:
        counters = self._counters
        if self._gradients_are_stale():
            raise StateError(
                "a precision or a frozen parameter changed between backward and step, so "
                "this trainer cannot be saved or copied; undo that change until after step"
            )
        tensors, first_steps = self._state_for(self.plan)
        source = None
        if (replay := self._replay) is not None:
            source = source_of(self._model, self._model.classes)
            is_stale = replay._staleness(source, self._model.output_shape[0])
            source = replay._source if is_stale else source
        return Snapshot(
            {name: tensor.copy() for name, tensor in tensors.items()},
            first_steps,
            self._epoch,
            counters.steps,
            counters.samples,
            counters.pending,
            source,
        )

    def _put_back(self, snapshot: Snapshot) -> None:
        self._tensors = self._kept(self._tensors)
        self._first_steps = dict(snapshot.first_steps)
        self._parameters = named_parameters(self._model.layers)
        self._backup.forget()
        if snapshot.samples or snapshot.pending:
            free_output(self._model.layers)
        self._bind()
        if self._replay is not None and snapshot.source is not None:
            self._replay._source = snapshot.source
        for name, tensor in self._all_tensors().items():
            location_of(tensor).fill_from(location_of(snapshot.tensors[name]))
        self._epoch, self._counters.steps = snapshot.epoch, snapshot.steps
        self._counters.samples, self._counters.pending = snapshot.samples, snapshot.pending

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
        self._prepare()
        loop = self._bound.loop
        if cache is not None:
            graph, tensors = self._bound.plan.graph, self._all_tensors()
            loop, samples = cache.shortcut(graph, tensors, self._loop_for) or (loop, samples)
        pieces = samples.pieces(self._micro_batch, batch_size, order)
        return self._run(loop, pieces, batch_size, lr, advance)

    def _prepare(self) -> None:
        """Makes the bound plan ready to train."""
        self._check_balanced()
        self._current()
        if self._bound.holds_output:
            free_output(self._model.layers)
            self._bind()
        self._bound.folded.refresh()
        if self._bound.cannot_teach:
            warn("the head is frozen, so its spare classes cannot be taught; unfreeze it")

    def _run(
        self,
        loop: Loop,
        pieces: Iterable[Piece],
        batch_size: int,
        lr: float,
        advance: Callable[[int], None] | None = None,
    ) -> float:
        """Returns the mean loss. A step follows each `batch_size` samples, unless that is 0."""
        counters, total = self._counters, 0
        counters.loss, counters.weight, counters.due = 0, 0, batch_size
        for piece in pieces:
            position, count = 0, len(piece.numbers)
            while position < count:
                start, position = position, loop.feed(piece, position, batch_size, lr)
                if advance is not None:
                    advance(position - start)
            total += count
        return counters.loss / (total if batch_size == 1 else counters.weight or total)

    def _run_batches(self, batches: Batches, lr: float, advance: Callable[[int], None]) -> float:
        total, count = 0.0, 0
        for samples in batches:
            self._model._check_standardization(samples.x)
            size = 1 if self._online else len(samples)
            total += len(samples) * self._guarded(self._feed, samples, None, size, lr)
            count += len(samples)
            advance(len(samples))
        self._alone(self._count_epoch)
        return total / count

    def _fresh_store(self) -> Replay:
        if self._replay is None:
            raise StateError("this trainer has no store of examples; give it replay=pg.Replay(...)")
        source = source_of(self._model, self._model.classes)
        self._replay._check(source, self._model.output_shape[0])
        self._replay._source = source
        return self._replay

    def _remember(self, samples: Samples) -> None:
        store, plan = self._fresh_store(), self.plan
        tensors, _ = self._state_for(plan)
        remember(store, plan.graph.companions["remembering"], tensors, samples, self.seed)

    def _rehearse(self, store: Replay, steps: int, lr: float) -> float:
        if not (classes := np.count_nonzero(store.counts)):
            raise StateError("the replay store is empty; call remember first")
        if self._counters.pending:
            raise StateError("gradients were waiting for a step, and were dropped; step first")
        self._prepare()
        graph, tensors = self._bound.plan.graph.companions["rehearsal"], self._all_tensors()
        loop = self._loop_for(Binding(Plan(graph), tensors))
        batch_size = 1 if self._online else int(classes)
        ticks = range(self._counters.steps, 2**64, classes // batch_size)[:steps]
        return self._run(loop, rehearsals(store, graph, self.seed, ticks), batch_size, lr)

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
        inference, loss, weights = self._inference, self._loss, self._class_weights
        if weights is not None and not weights.known:
            inference = Inference(replace(loss, weighted=False), self._micro_batch)
        results = inference.run(self._model, samples, self._loss_tensors())
        return evaluation(results, self._model, loss, self._model.threshold)

    def _samples(
        self, x: ArrayLike, y: ArrayLike | None, make: Callable[..., Samples] = Samples.labelled
    ) -> Samples:
        if self._loss_unchecked:
            self._check_loss()
        samples = make(self._model, self._loss, x, y)
        self._model._check_standardization(x)
        return samples

    def _check_balanced(self) -> None:
        if self._class_weights is not None and not self._class_weights.known:
            raise StateError(
                "class_weight='balanced' has seen no labels yet; call trainer.balance(y) with "
                "those of all training samples, or fit on arrays"
            )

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
            self._loss.check_head(self._model.layers)
            self._bind()
        return self._bound.loop

    def _gradients_are_stale(self) -> bool:
        return bool(self._counters.pending) and self._settings() != self._bound.settings

    def _settings(self) -> object:
        return [
            (layer.precision, [(p.trainable, p) for p in layer.parameters().values()])
            for _, layer in walk(self._model.layers)
        ]

    def _written(self) -> frozenset[int]:
        parameters = named_parameters(self._model.layers).values()
        return frozenset(id(parameter) for parameter in parameters if not parameter.frozen)

    def _new_plan(self) -> Plan:
        first_steps, now = self._kept(self._first_steps), self._counters.steps
        return Plan(self._setup().graph(lambda key: first_steps.get(key, now)))

    def _setup(self) -> Setup:
        settings = (self._loss, self._micro_batch, self._online, self._replay)
        return Setup(self._model, self._optimizer, *settings)

    def _loss_tensors(self) -> dict[str, Tensor]:
        weights = self._class_weights
        return {} if weights is None else {WEIGHTS: weights.tensor(self._model.output_shape)}

    def _all_tensors(self) -> dict[str, Tensor]:
        return self._tensors | weights_of(self._model)

    def _kept(self, state: Mapping[str, _Result]) -> dict[str, _Result]:
        """`state` without what belongs to a parameter that has been replaced."""
        now = named_parameters(self._model.layers)
        gone = tuple(f"{key}." for key, old in self._parameters.items() if now.get(key) is not old)
        return {name: value for name, value in state.items() if not f"{name}.".startswith(gone)}

    def _state_for(self, plan: Plan) -> tuple[dict[str, Tensor], dict[str, int]]:
        """The tensors and first steps under `plan`. Only what still trains keeps its state."""
        if self._budget is not None and self._watch.changed(self._model):
            check_budget(plan.recorded, self._budget, self._setup())
        weights, own = weights_of(self._model), self._loss_tensors()
        if self._replay is not None:
            own |= self._replay._tensors_for(plan.graph)
        tensors = weights | fresh_tensors(plan.graph, self._kept(self._tensors) | weights | own)
        trained, first_steps = plan.graph.trained(), self._kept(self._first_steps)
        now = self._counters.steps
        return tensors, {key: first_steps.get(key, now) for key in weights if key in trained}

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
        self._first_steps, self._parameters = first_steps, named_parameters(self._model.layers)
        layers, settings = self._model.layers, (self._settings(), self._written())
        holds_output = bool(freed_precisions(layers))
        cannot_teach = (
            bool(untaught(layers)) and plan.graph.stored.get(TAUGHT) not in plan.graph.written()
        )
        self._bound = _Bound(
            plan, loop, zeroing, *settings, holds_output, binding.folded, cannot_teach
        )
        self._watch.note(self._model)
