"""What a trainer holds: gradients, optimizer state, counters, and the plan that uses them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from packgrad.core import Tensor
from packgrad.core.errors import StateError
from packgrad.core.loop import Backup, Loop
from packgrad.core.program import Program
from packgrad.graph.folds import FoldedTensors
from packgrad.graph.planning.binding import Binding, backup_for, fresh_tensors, loop_for
from packgrad.graph.planning.plan import Plan
from packgrad.learning.parts import tensors_of
from packgrad.learning.snapshot import Snapshot
from packgrad.learning.state import State
from packgrad.model.graphs import weights_of
from packgrad.model.heads import TAUGHT, free_output, freed_precisions, untaught
from packgrad.model.losses import WEIGHTS
from packgrad.registry import Parameter
from packgrad.registry.layer import named_parameters, walk
from packgrad.support.alerts import warn
from packgrad.training.budget import check_budget
from packgrad.training.class_weights import ClassWeights
from packgrad.training.gradients import Gradients
from packgrad.training.setup import Setup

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


class TrainerState(State):
    """After a change to the model, only what still trains keeps its gradient and its state."""

    def __init__(
        self, setup: Setup, class_weights: ClassWeights | None, seed: int, budget: int | None
    ) -> None:
        self.setup, self.class_weights = setup, class_weights
        #: For each parameter that trains, the steps taken before it began to.
        self._first_steps: dict[str, int] = {}
        #: The parameters that those belong to. One that takes another's place starts afresh.
        self._parameters: dict[str, Parameter] = {}
        self._backup = Backup([])
        parts = [Gradients(setup, lambda: self.epoch), *setup.parts]
        super().__init__(setup.model, parts, seed, budget)

    @property
    def plan(self) -> Plan:
        """The next batch's plan. It is not bound, so a look at it costs no optimizer state."""
        return self._new_plan() if self._watch.changed(self.model) else self._bound.plan

    def written(self) -> frozenset[int]:
        """The `id` of each parameter that the next batch may write."""
        return self._trainable() if self._watch.changed(self.model) else self._bound.written

    def tensors_for(self, plan: Plan) -> dict[str, Tensor]:
        """Those that `plan` would start with."""
        if self.budget is not None and self._watch.changed(self.model):
            check_budget(plan.recorded, self.budget, self.setup)
        weights, own = weights_of(self.model), self.loss_tensors()
        own |= tensors_of(self.parts, plan.graph)
        return weights | fresh_tensors(plan.graph, self._kept(self._tensors) | weights | own)

    def loss_tensors(self) -> dict[str, Tensor]:
        weights = self.class_weights
        return {} if weights is None else {WEIGHTS: weights.tensor(self.model.output_shape)}

    # ---- Loops ----

    def current_loop(self) -> Loop:
        if self._watch.changed(self.model):
            if self._gradients_are_stale():
                raise StateError(
                    "a precision or a frozen parameter changed between backward and step, so "
                    "those gradients were dropped; make such changes after step"
                )
            self.setup.loss.check_head(self.model.layers)
            self._bind()
        return self._bound.loop

    def loop_for_samples(self) -> Loop:
        """The current loop, once all is ready for it to train."""
        if self.class_weights is not None:
            self.class_weights.check_known()
        self.current_loop()
        if self._bound.holds_output:
            free_output(self.model.layers)
            self._bind()
        self._bound.folded.refresh()
        if self._bound.cannot_teach:
            warn("the head is frozen, so its spare classes cannot be taught; unfreeze it")
        return self._bound.loop

    def loop_of(self, binding: Binding) -> Loop:
        """A loop that counts and backs up as the current one does."""
        mean_size = self.setup.loss.mean_size(self.model.output_shape)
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
        first_steps = self._first_steps_for(self.plan)
        guard = self._guard_for(first_steps)
        return replace(super().snapshot(), first_steps=first_steps, guard=guard)

    def put_back(self, snapshot: Snapshot) -> None:
        self._tensors = self._kept(self._tensors)
        self._first_steps = dict(snapshot.first_steps)
        self._parameters = named_parameters(self.model.layers)
        self._backup.forget()
        if snapshot.samples or snapshot.pending:
            free_output(self.model.layers)
        if self._watch.changed(self.model) or self._first_steps != self._bound.first_steps:
            self._bind()
        super().put_back(snapshot)

    # ---- Planning anew ----

    def _bind(self) -> None:
        plan, layers, weights = self._new_plan(), self.model.layers, weights_of(self.model)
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
        self._watch.note(self.model)

    def _new_plan(self) -> Plan:
        first_steps, now = self._kept(self._first_steps), self.counters.steps
        return Plan(self.setup.graph(lambda key: first_steps.get(key, now)))

    def _first_steps_for(self, plan: Plan) -> dict[str, int]:
        trained, earlier = plan.graph.trained(), self._kept(self._first_steps)
        keys = (key for key in weights_of(self.model) if key in trained)
        return {key: earlier.get(key, self.counters.steps) for key in keys}

    def _guard_for(self, first_steps: Mapping[str, int]) -> dict[str, float]:
        """A rate that suited some parameters is not trusted for more."""
        is_same = first_steps.keys() <= self._kept(self._first_steps).keys()
        return self.counters.guard | ({} if is_same else {"suited": 0.0, "first_samples": 0.0})

    def _kept(self, state: Mapping[str, _Value]) -> dict[str, _Value]:
        """`state` without what belongs to a parameter that has been replaced."""
        now = named_parameters(self.model.layers)
        gone = tuple(f"{key}." for key, old in self._parameters.items() if now.get(key) is not old)
        return {name: value for name, value in state.items() if not f"{name}.".startswith(gone)}

    def _gradients_are_stale(self) -> bool:
        return bool(self.counters.pending) and self._settings() != self._bound.settings

    def _settings(self) -> object:
        return [
            (layer.precision, [(p.trainable, p) for p in layer.parameters().values()])
            for _, layer in walk(self.model.layers)
        ]

    def _trainable(self) -> frozenset[int]:
        parameters = named_parameters(self.model.layers).values()
        return frozenset(id(parameter) for parameter in parameters if not parameter.frozen)
