"""What a trainer holds: gradients, optimizer state, counters, and the plan that uses them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from packgrad.core import Tensor
from packgrad.core.errors import StateError
from packgrad.core.loop import Backup, Counters, Loop
from packgrad.core.program import Program
from packgrad.core.tensor import location_of
from packgrad.graph.folds import FoldedTensors
from packgrad.graph.planning.binding import Binding, backup_for, fresh_tensors, loop_for
from packgrad.graph.planning.plan import Plan
from packgrad.learning.replay.store import source_of, why_stale
from packgrad.learning.snapshot import Snapshot
from packgrad.model.graphs import weights_of
from packgrad.model.heads import TAUGHT, free_output, freed_precisions, untaught
from packgrad.model.inference import Watch
from packgrad.model.losses import WEIGHTS
from packgrad.registry import Parameter
from packgrad.registry.layer import named_parameters, walk
from packgrad.support.alerts import warn
from packgrad.training.budget import Setup, check_budget
from packgrad.training.class_weights import ClassWeights

_Value = TypeVar("_Value")


class _Bound(NamedTuple):
    """A plan that is ready to run."""

    plan: Plan
    loop: Loop
    zero_gradients: Program
    folded: FoldedTensors
    #: The precisions and frozen parameters that it was made for.
    settings: object
    first_steps: dict[str, int]
    #: The `id` of each parameter that it may write.
    written: frozenset[int]
    #: Whether the model's output still lies on a fixed grid, which the first sample ends.
    holds_output: bool
    #: Whether it has spare classes in a head that does not train.
    cannot_teach: bool


class TrainerState:
    """They follow the model: after a change to it, only what still trains keeps its state."""

    def __init__(
        self, setup: Setup, class_weights: ClassWeights | None, seed: int, budget: int | None
    ) -> None:
        self.setup, self.class_weights, self.budget = setup, class_weights, budget
        self.counters = Counters()
        self.counters.seed = seed
        self.epoch = 0
        self._model = setup.model
        #: Gradients and optimizer state, under the names of their slots.
        self._tensors: dict[str, Tensor] = {}
        #: For each parameter that trains, the steps taken before it began to.
        self._first_steps: dict[str, int] = {}
        #: The parameters that those belong to. One that takes another's place starts afresh.
        self._parameters: dict[str, Parameter] = {}
        self._backup = Backup([])
        self._watch = Watch(lambda: setup.replay and setup.replay._revision)
        self._bind()

    @property
    def plan(self) -> Plan:
        """The next batch's plan. It is not bound, so a look at it costs no optimizer state."""
        return self._new_plan() if self._watch.changed(self._model) else self._bound.plan

    def written(self) -> frozenset[int]:
        """The `id` of each parameter that the next batch may write."""
        return self._trainable() if self._watch.changed(self._model) else self._bound.written

    def tensors(self) -> dict[str, Tensor]:
        """Those of the bound plan, the model's own included."""
        return self._tensors | weights_of(self._model)

    def tensors_for(self, plan: Plan) -> dict[str, Tensor]:
        """Those that `plan` would start with."""
        if self.budget is not None and self._watch.changed(self._model):
            check_budget(plan.recorded, self.budget, self.setup)
        weights, own = weights_of(self._model), self.loss_tensors()
        if self.setup.replay is not None:
            own |= self.setup.replay._tensors_for(plan.graph)
        return weights | fresh_tensors(plan.graph, self._kept(self._tensors) | weights | own)

    def loss_tensors(self) -> dict[str, Tensor]:
        weights = self.class_weights
        return {} if weights is None else {WEIGHTS: weights.tensor(self._model.output_shape)}

    # ---- Loops ----

    def current_loop(self) -> Loop:
        if self._watch.changed(self._model):
            if self._gradients_are_stale():
                raise StateError(
                    "a precision or a frozen parameter changed between backward and step, so "
                    "those gradients were dropped; make such changes after step"
                )
            self.setup.loss.check_head(self._model.layers)
            self._bind()
        return self._bound.loop

    def loop_for_samples(self) -> Loop:
        """The current loop, once all is ready for it to train."""
        if self.class_weights is not None:
            self.class_weights.check_known()
        self.current_loop()
        if self._bound.holds_output:
            free_output(self._model.layers)
            self._bind()
        self._bound.folded.refresh()
        if self._bound.cannot_teach:
            warn("the head is frozen, so its spare classes cannot be taught; unfreeze it")
        return self._bound.loop

    def loop_of(self, binding: Binding) -> Loop:
        """A loop that counts and backs up as the current one does."""
        mean_size = self.setup.loss.mean_size(self._model.output_shape)
        return loop_for(binding, self.counters, mean_size, self._backup)

    # ---- Going back ----

    def drop_batch(self) -> None:
        self._backup.put_back()
        self._bound.zero_gradients.run()
        self.counters.drop_batch()

    def snapshot(self) -> Snapshot:
        if self._gradients_are_stale():
            raise StateError(
                "a precision or a frozen parameter changed between backward and step, so "
                "this trainer cannot be saved or copied; undo that change until after step"
            )
        plan, counters, source = self.plan, self.counters, None
        tensors, first_steps = self.tensors_for(plan), self._first_steps_for(plan)
        if (replay := self.setup.replay) is not None:
            source = source_of(self._model, self._model.classes)
            is_stale = why_stale(replay, source, self._model.output_shape[0])
            source = replay._source if is_stale else source
        return Snapshot(
            {name: tensor.copy() for name, tensor in tensors.items()},
            first_steps,
            self.epoch,
            counters.steps,
            counters.samples,
            counters.pending,
            source,
            self._guard_for(first_steps),
        )

    def put_back(self, snapshot: Snapshot) -> None:
        self._tensors = self._kept(self._tensors)
        self._first_steps = dict(snapshot.first_steps)
        self._parameters = named_parameters(self._model.layers)
        self._backup.forget()
        if snapshot.samples or snapshot.pending:
            free_output(self._model.layers)
        if self._watch.changed(self._model) or self._first_steps != self._bound.first_steps:
            self._bind()
        if self.setup.replay is not None and snapshot.source is not None:
            self.setup.replay._source = snapshot.source
        for name, tensor in self.tensors().items():
            location_of(tensor).fill_from(location_of(snapshot.tensors[name]))
        self.epoch, self.counters.steps = snapshot.epoch, snapshot.steps
        self.counters.samples, self.counters.pending = snapshot.samples, snapshot.pending
        self.counters.guard = dict(snapshot.guard)

    # ---- Planning anew ----

    def _bind(self) -> None:
        plan, layers, weights = self._new_plan(), self._model.layers, weights_of(self._model)
        tensors, first_steps = self.tensors_for(plan), self._first_steps_for(plan)
        binding, graph = Binding(plan, tensors), plan.graph
        self._backup = backup_for(binding, self._backup)
        bound = _Bound(
            plan,
            self.loop_of(binding),
            Program(step for step in binding.update if step.op.kernel is None),
            binding.folded,
            self._settings(),
            first_steps,
            self._trainable(),
            holds_output=bool(freed_precisions(layers)),
            cannot_teach=bool(untaught(layers)) and graph.stored.get(TAUGHT) not in graph.written(),
        )
        self._tensors = {name: tensor for name, tensor in tensors.items() if name not in weights}
        self.counters.guard = self._guard_for(first_steps)
        self._first_steps, self._parameters = first_steps, named_parameters(layers)
        self._bound = bound
        self._watch.note(self._model)

    def _new_plan(self) -> Plan:
        first_steps, now = self._kept(self._first_steps), self.counters.steps
        return Plan(self.setup.graph(lambda key: first_steps.get(key, now)))

    def _first_steps_for(self, plan: Plan) -> dict[str, int]:
        trained, earlier = plan.graph.trained(), self._kept(self._first_steps)
        keys = (key for key in weights_of(self._model) if key in trained)
        return {key: earlier.get(key, self.counters.steps) for key in keys}

    def _guard_for(self, first_steps: Mapping[str, int]) -> dict[str, float]:
        """A rate that suited some parameters is not trusted for more."""
        is_same = first_steps.keys() <= self._kept(self._first_steps).keys()
        return self.counters.guard | ({} if is_same else {"suited": 0.0, "first_samples": 0.0})

    def _kept(self, state: Mapping[str, _Value]) -> dict[str, _Value]:
        """`state` without what belongs to a parameter that has been replaced."""
        now = named_parameters(self._model.layers)
        gone = tuple(f"{key}." for key, old in self._parameters.items() if now.get(key) is not old)
        return {name: value for name, value in state.items() if not f"{name}.".startswith(gone)}

    def _gradients_are_stale(self) -> bool:
        return bool(self.counters.pending) and self._settings() != self._bound.settings

    def _settings(self) -> object:
        return [
            (layer.precision, [(p.trainable, p) for p in layer.parameters().values()])
            for _, layer in walk(self._model.layers)
        ]

    def _trainable(self) -> frozenset[int]:
        parameters = named_parameters(self._model.layers).values()
        return frozenset(id(parameter) for parameter in parameters if not parameter.frozen)
