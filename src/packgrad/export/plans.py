"""The plans of an export: that of training, and the others that run in its arena."""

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
from packgrad.model.graphs import inference_graph
from packgrad.model.heads import free_output, freed_precisions
from packgrad.model.losses import LOSSES
from packgrad.training.trainer import Trainer

# Offsets in the tables have 32 bits.
_MOST_BYTES = 2**31 - 1


class Plans:
    """For a trainer that holds one sample at a time."""

    def __init__(self, trainer: Trainer, readings: Readings) -> None:
        usual = device_plan(trainer.plan.recorded, trainer.budget)
        training, room = usual.graph, usual.arena_bytes
        if training.stored_bytes + room > _MOST_BYTES:
            raise ArgumentError(f"an exported model can take at most {_MOST_BYTES:,} bytes")

        graphs = _graphs_for_samples(trainer, training)
        distinct = {id(graph): graph for graph in graphs.values()}.values()
        plans = readings.whole and _with_input([usual.recorded, *distinct], readings, room)
        #: Whether the caller can write readings to the start of the arena.
        self.input_in_arena = bool(plans)
        if not plans:
            plans = [usual, *(Plan(graph, DEVICE, room) for graph in distinct)]
            plans = [_for_readings(plan, readings, room) for plan in plans]
        self.training = plans[0]
        by_graph = {id(plan.recorded): plan for plan in plans}
        #: By the name of their tape.
        self.others = {name: by_graph[id(graph)] for name, graph in graphs.items()}
        if rehearsal := training.companions.get("rehearsal"):
            # It shares the training's update.
            rehearsal = replace(rehearsal, update=(), squares=None)
            self.others["rehearsal"] = Plan(_folding_as(training, rehearsal), DEVICE, room)

        self.arena_bytes = max(plan.arena_bytes for plan in self.all)
        self.ram = state_bytes(training) + max(self.arena_bytes, room)
        if trainer.budget is not None and self.ram > trainer.budget:
            raise ArgumentError(
                f"with these readings the export takes {self.ram:,} bytes of RAM; raise the "
                "budget to that"
            )

    @property
    def all(self) -> list[Plan]:
        return [self.training, *self.others.values()]


def _graphs_for_samples(trainer: Trainer, training: Graph) -> dict[str, Graph]:
    """By tape, all but training that takes a sample. A "first" serves until the firmware learns."""
    model = trainer.model
    recorded = {"inference": inference_graph(model, None, 1), **training.companions}
    graphs = {name: _folding_as(training, g) for name, g in recorded.items() if name != "rehearsal"}
    losses = {"inference": None, "scoring": LOSSES[trainer.loss]}
    predicting = [name for name in losses if name in graphs]
    graphs |= {f"first_{name}": graphs[name] for name in predicting}
    if freed_precisions(model.layers):
        free_output((freed := model.copy()).layers)
        for name in predicting:
            graphs[name] = _folding_as(training, inference_graph(freed, losses[name], 1))
    return graphs


def _folding_as(training: Graph, other: Graph) -> Graph:
    """`other` with only the folds of `training`, so that both read the same flash."""
    names = {each.fold.y.name for each in training.folded}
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
