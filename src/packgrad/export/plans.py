"""The plans of an export: that of the learner, and the others that run in its arena."""

from __future__ import annotations

from collections.abc import Iterable

from packgrad.core.errors import ArgumentError
from packgrad.export.readings import Readings
from packgrad.export.regions import Region
from packgrad.graph.graph import Graph
from packgrad.graph.passes.staging import StagedSample
from packgrad.graph.planning.memory import device_plan, state_bytes
from packgrad.graph.planning.plan import Plan
from packgrad.graph.planning.targets import DEVICE
from packgrad.learning.learner import Learner
from packgrad.learning.tapes import graphs_by_tape
from packgrad.streaming.part import Streaming

# Offsets in the tables have 32 bits.
_MOST_BYTES = 2**31 - 1


class Plans:
    """For a learner that holds one sample at a time."""

    def __init__(
        self, learner: Learner, readings: Readings, stream: Streaming | None = None
    ) -> None:
        usual = device_plan(learner.plan.recorded, (stream or learner).budget)
        main, room = usual.graph, usual.arena_bytes
        if main.stored_bytes + room > _MOST_BYTES:
            raise ArgumentError(f"an exported model can take at most {_MOST_BYTES:,} bytes")

        graphs = graphs_by_tape(learner)
        distinct = {id(graph): graph for graph in (usual.recorded, *graphs.values())}.values()
        _, *takers = (graph for graph in distinct if graph.takes_samples)
        plans = (
            readings.whole and not stream and _with_input([usual.recorded, *takers], readings, room)
        )
        #: Whether the caller can write readings to the start of the arena.
        self.input_in_arena = bool(plans)
        if not plans:
            plans = [usual, *(Plan(graph, DEVICE, room) for graph in takers)]
            plans = [_for_readings(plan, readings, room) for plan in plans]
        plans += [Plan(graph, DEVICE, room) for graph in distinct if not graph.takes_samples]
        self.main = plans[0]
        by_graph = {id(plan.recorded): plan for plan in plans}
        #: By the name of their tape.
        self.others = {name: by_graph[id(graph)] for name, graph in graphs.items()}

        self.arena_bytes = max(plan.arena_bytes for plan in self.all)
        #: By name, where the data, scales and zero points of what a stream keeps lie in the arena.
        self.kept: dict[tuple[str, int], int] = {}
        if stream:
            self._add_stream(stream, max(self.arena_bytes, room))
        self.ram = state_bytes(main) + max(self.arena_bytes, room)
        if learner.budget is not None and self.ram > learner.budget:
            raise ArgumentError(
                f"with these readings the export takes {self.ram:,} bytes of RAM; raise the "
                "budget to that"
            )

    @property
    def all(self) -> list[Plan]:
        return [self.main, *self.others.values()]

    def _add_stream(self, stream: Streaming, arena: int) -> None:
        self.others |= {f"stream_{name}": plan for name, plan in stream.plans.items()}
        self.arena_bytes = stream.arena_bytes(arena)
        for start, slots in (
            (stream.renewable_at, stream.graphs.renewable),
            (stream.lasting_at(arena), stream.graphs.lasting),
        ):
            self.kept |= {key: start + span.start for key, span in Region(slots).spans.items()}


def _with_input(graphs: Iterable[Graph], readings: Readings, room: int) -> list[Plan]:
    """Plans that keep a place for the readings, or none unless all of them fit `room`."""
    plans = []
    for graph in graphs:
        plans.append(Plan(graph, DEVICE, room, staged=StagedSample(readings.bits, in_arena=True)))
        if plans[-1].arena_bytes > room:
            return []
    return plans


def _for_readings(plan: Plan, readings: Readings, room: int) -> Plan:
    """A plan with a float sample in its arena takes any readings. Another has to stage them."""
    if readings.are_plain or plan.graph.inputs["x"] in plan.wires:
        return plan
    return Plan(plan.recorded, DEVICE, room, staged=StagedSample(readings.bits, in_arena=False))
