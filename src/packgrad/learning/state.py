"""What a learner holds: its plan, and the tensors of its parts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from packgrad.core import Tensor
from packgrad.core.loop import Counters
from packgrad.core.tensor import location_of
from packgrad.graph.graph import Graph
from packgrad.graph.planning.binding import fresh_tensors
from packgrad.graph.planning.plan import Plan
from packgrad.learning.budget import check_fits
from packgrad.learning.parts import Part, tensors_of, with_parts
from packgrad.learning.snapshot import Snapshot
from packgrad.model.graphs import Entry, inference_graph, weights_of
from packgrad.model.inference import Watch
from packgrad.model.sequential import Sequential


def graph_without_gradients(model: Sequential, parts: Sequence[Part]) -> Graph:
    return with_parts(model, partial(_prediction, model), parts)


def _prediction(model: Sequential, entry: Entry | None = None) -> Graph:
    return inference_graph(model, None, 1, entry)


class State:
    """It follows the model: after a change it plans anew, and keeps the tensors that fit."""

    def __init__(
        self, model: Sequential, parts: Sequence[Part], seed: int, budget: int | None
    ) -> None:
        self.model, self.parts, self.budget = model, parts, budget
        self.counters = Counters()
        self.counters.seed = seed
        self.epoch = 0
        #: Those that neither the model nor a part holds, under the names of their slots.
        self._tensors: dict[str, Tensor] = {}
        self._watch = Watch(lambda: [part.revision for part in parts])
        self._bind()

    @property
    def plan(self) -> Plan:
        if self._watch.changed(self.model):
            self._bind()
        return self._plan

    def written(self) -> frozenset[int]:
        """The `id` of each parameter that the next call may write."""
        return frozenset()

    def tensors(self) -> dict[str, Tensor]:
        """Those of the bound plan, the model's own included."""
        return self._tensors | weights_of(self.model)

    def tensors_for(self, plan: Plan) -> dict[str, Tensor]:
        """Those that `plan` would start with."""
        weights, own = weights_of(self.model), tensors_of(self.parts, plan.graph)
        return weights | fresh_tensors(plan.graph, self._tensors | weights | own)

    def snapshot(self) -> Snapshot:
        counters = self.counters
        return Snapshot(
            {name: tensor.copy() for name, tensor in self.tensors_for(self.plan).items()},
            {},
            self.epoch,
            counters.steps,
            counters.samples,
            counters.pending,
            {part.name: part.entry(self.model) for part in self.parts if part.name},
            counters.guard,
        )

    def put_back(self, snapshot: Snapshot) -> None:
        """For a bound plan that `snapshot` fits."""
        for part in self.parts:
            if (entry := snapshot.entries.get(part.name)) is not None:
                part.restore(entry)
        for name, tensor in self.tensors().items():
            location_of(tensor).fill_from(location_of(snapshot.tensors[name]))
        self.epoch, self.counters.steps = snapshot.epoch, snapshot.steps
        self.counters.samples, self.counters.pending = snapshot.samples, snapshot.pending
        self.counters.guard = dict(snapshot.guard)

    def _bind(self) -> None:
        plan = Plan(graph_without_gradients(self.model, self.parts))
        if self.budget is not None:
            check_fits(plan.recorded, self.budget, "it")
        self._plan, self._tensors = plan, self.tensors_for(plan)
        self._watch.note(self.model)
