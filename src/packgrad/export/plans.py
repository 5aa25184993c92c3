"""The plans of an export: that of the learner, and the others that run in its arena."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from packgrad.core.errors import ArgumentError
from packgrad.export.readings import Readings
from packgrad.graph.graph import Graph
from packgrad.graph.passes.staging import StagedSample
from packgrad.graph.planning.memory import device_plan, state_bytes
from packgrad.graph.planning.plan import Plan
from packgrad.graph.planning.targets import DEVICE
from packgrad.learning.learner import Learner
from packgrad.model.graphs import inference_graph
from packgrad.model.heads import free_output, freed_precisions

# Offsets in the tables have 32 bits.
_MOST_BYTES = 2**31 - 1


class Plans:
    """For a learner that holds one sample at a time."""

    def __init__(self, learner: Learner, readings: Readings) -> None:
        usual = device_plan(learner.plan.recorded, learner.budget)
        main, room = usual.graph, usual.arena_bytes
        if main.stored_bytes + room > _MOST_BYTES:
            raise ArgumentError(f"an exported model can take at most {_MOST_BYTES:,} bytes")

        graphs = _other_graphs(learner, usual)
        distinct = {id(graph): graph for graph in (usual.recorded, *graphs.values())}.values()
        _, *takers = (graph for graph in distinct if graph.takes_samples)
        plans = readings.whole and _with_input([usual.recorded, *takers], readings, room)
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
        self.ram = state_bytes(main) + max(self.arena_bytes, room)
        if learner.budget is not None and self.ram > learner.budget:
            raise ArgumentError(
                f"with these readings the export takes {self.ram:,} bytes of RAM; raise the "
                "budget to that"
            )

    @property
    def all(self) -> list[Plan]:
        return [self.main, *self.others.values()]


def _other_graphs(learner: Learner, main: Plan) -> dict[str, Graph]:
    """By tape. A "first" serves until the firmware learns, which frees an int8 model's output."""
    graphs = _graphs_of(learner, main)
    last = f"{len(learner.model) - 1}.fwd"
    predicting = [name for name, g in graphs.items() if last in g.probes and "y" in g.outputs]
    predicting = list(dict.fromkeys(["inference", *predicting]))
    graphs |= {f"first_{name}": graphs[name] for name in predicting}
    if freed_precisions(learner.model.layers) and main.graph.trained():
        free_output((freed := learner.copy()).model.layers)
        graphs |= {name: g for name, g in _graphs_of(freed, main).items() if name in predicting}
    return graphs


def _graphs_of(learner: Learner, main: Plan) -> dict[str, Graph]:
    """Those that train share the update of the main graph."""
    companions = learner.plan.recorded.companions
    graphs = {name: replace(graph, update=(), squares=None) for name, graph in companions.items()}
    if "y" not in main.graph.outputs:
        graphs = {"inference": inference_graph(learner.model, None, 1), **graphs}
    graphs = {name: _folding_as(main.graph, graph) for name, graph in graphs.items()}
    return {"inference": main.recorded, **graphs}


def _folding_as(main: Graph, other: Graph) -> Graph:
    """`other` with only the folds of `main`, so that both read the same flash."""
    names = {each.fold.y.name for each in main.folded}
    return replace(other, folds=[fold for fold in other.folds if fold.y.name in names])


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
