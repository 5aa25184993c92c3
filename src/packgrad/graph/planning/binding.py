"""Gives a plan real memory on the host, and runs it on the caller's samples."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Tensor
from packgrad.core.checks import allocate
from packgrad.core.loop import Backup, Counters, Loop
from packgrad.core.op import Location
from packgrad.core.program import Program
from packgrad.core.schedule import Step
from packgrad.core.tensor import location_of, tensor_at
from packgrad.graph.folds import FoldedTensors
from packgrad.graph.graph import Graph
from packgrad.graph.planning.plan import Buffer, Plan
from packgrad.graph.slots import Slot, Wire


class Binding:
    """A plan with an arena, and with the tensors that its stored slots name."""

    def __init__(self, plan: Plan, tensors: Mapping[str, Tensor]) -> None:
        self.folded = FoldedTensors(plan.graph.folded, tensors)
        self.plan, self._tensors = plan, {**tensors, **self.folded.tensors}
        self._memory = self.allocate(plan)
        steps = [
            Step(
                op,
                schedule,
                tuple(self._locate(slot) for slot in op.operands),
                self._locate(op.target),
                {key: self._memory[buffer] for key, buffer in scratch.items()},
            )
            for op, schedule, scratch in plan.tasks
        ]
        self.ops, self.update = steps[: len(plan.graph.ops)], steps[len(plan.graph.ops) :]

    @staticmethod
    def allocate(plan: Plan) -> dict[Buffer, NDArray[np.uint8]]:
        arena = allocate(plan.arena_bytes, f"the arena of {plan.samples} sample(s) at once")
        return {buffer: arena[buffer.offset : buffer.end] for buffer in plan.buffers}

    def rows(self, wire: Wire) -> NDArray[np.float32]:
        """The memory of a wire, with a row for each sample. Only a float32 wire's are values."""
        return self._locate(wire).data.view(np.float32).reshape(-1, wire.sample_bytes // 4)

    def tensor(self, slot: Slot) -> Tensor:
        """A stored tensor, or a view of a wire's first sample with a leading axis of 1."""
        if not isinstance(slot, Wire):
            return self._tensors[slot.name]
        data, scale, zero_point, _ = self._locate(slot)
        format, grid_bytes = slot.format, 4 * slot.format.groups(slot.size)
        location = Location(
            data[: format.data_bytes(slot.size)],
            scale[:grid_bytes],
            zero_point[: grid_bytes * format.has_zero_point],
        )
        return tensor_at(location, (1, *slot.shape), format)

    def _locate(self, slot: object) -> Location:
        assert isinstance(slot, Slot)
        if not isinstance(slot, Wire):
            tensor = self._tensors[slot.name]
            assert (tensor.size, tensor.format) == (slot.size, slot.format), slot.name
            return location_of(tensor)
        memory = self._memory[self.plan.wires[slot.owner]]
        stride = slot.sample_bytes if slot.per_sample else 0
        return Location(
            memory, memory[slot.scale_offset :], memory[slot.zero_point_offset :], stride
        )


def fresh_tensors(graph: Graph, have: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A tensor for every stored slot of `graph`: the one in `have` if it fits, or else zeros."""
    tensors = {}
    for name, slot in graph.stored.items():
        old = have.get(name)
        fits = old is not None and (old.shape, old.format) == (slot.shape, slot.format)
        tensors[name] = old if old is not None and fits else Tensor.zeros(slot.shape, slot.format)
    return tensors


def backup_for(binding: Binding, old: Backup) -> Backup:
    """A backup of the plan's statistics: `old`, with all it holds, if it is of the same tensors."""
    tensors = [binding.tensor(slot) for slot in binding.plan.graph.statistics()]
    if list(map(id, old.tensors)) == list(map(id, tensors)):
        return old
    return Backup(tensors)


def loop_for(
    binding: Binding, counters: Counters, mean_size: int = 1, backup: Backup | None = None
) -> Loop:
    """The loop that feeds a bound plan. The mean factor is 1 / (samples * mean_size)."""
    graph = binding.plan.graph
    wires = {**graph.inputs, **graph.outputs}
    x, targets, outputs, losses, weights, errors = (
        binding.rows(wires[name]) if name in wires else None
        for name in ("x", "target", "y", "loss", "weight", "error")
    )
    assert x is not None
    clipping, cut = None, 0
    if graph.squares is not None:
        cut = 1 + [step.op.target for step in binding.update].index(graph.squares)
        clipping = Program(binding.update[:cut]), binding.rows(graph.squares)
    passes, update = Program(binding.ops), Program(binding.update[cut:])
    total = None if graph.batch_weight is None else binding.tensor(graph.batch_weight).data
    guarding = (graph.guard, clipping, backup or Backup([]), (weights, total, errors))
    return Loop(passes, update, counters, x, targets, outputs, losses, mean_size, *guarding)
