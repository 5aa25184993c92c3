"""A tape without its dead ops, scheduled and placed; and binding that to real memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Tensor, op
from packgrad.core.checks import allocate
from packgrad.core.errors import PluginError
from packgrad.core.op import Location, Op
from packgrad.core.schedule import Schedule, Step, schedule
from packgrad.core.tensor import location_of, tensor_at
from packgrad.graph.arena import Arena, Buffer
from packgrad.graph.slots import Slot, Stored, Wire

# Staging may take this much of what the stored tensors do, within these bounds: who packs a model
# wants it small, and beyond the upper bound larger blocks are no faster.
_BLOCK_PERCENT = 21
_LEAST_BLOCK_BYTES, _MOST_BLOCK_BYTES = 3 * 1024, 20 * 1024
_SMALLEST_USEFUL_BLOCK_BYTES = 256


@dataclass(frozen=True)
class Graph:
    """What a plan is made from."""

    #: The ops for each micro-batch, and those for each step.
    passes: Sequence[Op]
    update: Sequence[Op]
    stored: Mapping[str, Stored]
    #: Wires that are filled before the passes, and wires that are read after them.
    inputs: Mapping[str, Wire]
    outputs: Mapping[str, Wire]
    #: What reports call each layer, by its path.
    names: Mapping[str, str]
    samples: int = 1
    #: The last wire that the forward pass writes.
    turn: Wire | None = None
    #: What a trace reports, in execution order.
    probes: Mapping[str, Slot] = field(default_factory=dict)

    def block_sizes(self) -> Iterator[int]:
        """The usual staging size, and then ever smaller ones down to 0, which means single rows."""
        size = self.block_bytes
        while size > _SMALLEST_USEFUL_BLOCK_BYTES:
            yield size
            size //= 2
        yield from (size, 0)

    @property
    def block_bytes(self) -> int:
        share = sum(slot.nbytes for slot in self.stored.values()) * _BLOCK_PERCENT // 100
        return min(max(share, _LEAST_BLOCK_BYTES), _MOST_BLOCK_BYTES)


class Plan:
    """Everything about a step but the values. It is the same on every instruction set."""

    def __init__(self, graph: Graph, block_bytes: int | None = None) -> None:
        self.graph = graph
        block_bytes = graph.block_bytes if block_bytes is None else block_bytes
        passes = _needed(graph.passes, graph.outputs.values())
        #: The passes, and from `update_start` on the update.
        self.ops, self.update_start = [*passes, *graph.update], len(passes)
        #: A stored tensor that is not among these can stay in flash.
        self.written = {op.target for op in self.ops}
        self.schedules = [_schedule(op, graph.samples, block_bytes) for op in self.ops]
        self.wires = _wire_buffers(graph, passes)
        self.scratch = [self._scratch(time, plan) for time, plan in enumerate(self.schedules)]
        turn = next((time for time, op in enumerate(passes) if op.target is graph.turn), 0)
        #: The buffers that decide the arena's size: as they are before `fill_arena`.
        self.needed = self.buffers
        self._arena, self._block_bytes = Arena(self.needed, turn), block_bytes
        self.arena_bytes = self._arena.nbytes

    @property
    def buffers(self) -> list[Buffer]:
        scratch = [buffer for buffers in self.scratch for buffer in buffers.values()]
        return [*dict.fromkeys(self.wires.values()), *scratch]

    def fill_arena(self) -> Self:
        """Gives larger blocks to the passes that are not at the peak. It costs no memory."""
        for time, step in enumerate(self.ops[: self.update_start]):
            size = self._block_bytes
            while size < _MOST_BLOCK_BYTES and self.schedules[time].is_cut:
                size = max(size * 5 // 4, _SMALLEST_USEFUL_BLOCK_BYTES)
                larger = _schedule(step, self.graph.samples, size)
                if larger == self.schedules[time]:
                    continue
                scratch = self._scratch(time, larger)
                if not self._arena.exchange_scratch(time, list(scratch.values())):
                    break
                self.schedules[time], self.scratch[time] = larger, scratch
        return self

    def _scratch(self, time: int, plan: Schedule) -> dict[int | str, Buffer]:
        op = self.ops[time]
        return {
            key: Buffer(_scratch_name(op, key), _layer_of(op), nbytes, time, time, scratch=True)
            for key, nbytes in plan.scratch.items()
        }

    def buffer_of(self, wire: Wire) -> Buffer:
        return self.wires[wire.owner]


def plan_within(graph: Graph, size_of: Callable[[Plan], int], most: int) -> Plan:
    """The plan with the largest blocks whose size is at most `most`, or else the smallest."""
    tried = []
    for block_bytes in graph.block_sizes():
        tried.append(Plan(graph, block_bytes))
        if size_of(tried[-1]) <= most:
            return tried[-1]
    return min(tried, key=size_of)


def _schedule(op: Op, samples: int, block_bytes: int) -> Schedule:
    try:
        return schedule(op, samples, block_bytes)
    except PluginError as error:
        raise PluginError(f"{op.owner}: {error}") from None


def _layer_of(op: Op) -> str:
    return op.target.layer if isinstance(op.target, Slot) else ""


def _scratch_name(op: Op, key: int | str) -> str:
    what = f"staged operand {key}" if isinstance(key, int) else f"{key} scratch"
    return f"{op.owner}: {what} of {op.kernel.name if op.kernel else ''}"


def _owners(slots: Iterable[op.Slot]) -> list[Wire]:
    return [slot.owner for slot in slots if isinstance(slot, Wire)]


def _needed(ops: Sequence[Op], outputs: Iterable[Wire]) -> list[Op]:
    """The ops that a stored tensor or an output depends on. So nothing is saved below the cut."""
    wanted = set(_owners(outputs))
    kept = []
    for candidate in reversed(ops):
        if not isinstance(candidate.target, Wire) or candidate.target in wanted:
            wanted.update(_owners(candidate.operands))
            kept.append(candidate)
    return kept[::-1]


def _wire_buffers(graph: Graph, passes: Sequence[Op]) -> dict[Wire, Buffer]:
    """A buffer for each wire. A result takes over that of a dying operand, where that is safe."""
    last_read = {wire: time for time, op in enumerate(passes) for wire in _owners(op.operands)}
    outputs = set(_owners(graph.outputs.values()))
    last_read.update(dict.fromkeys(outputs, max(len(passes) - 1, 0)))

    def fresh(wire: Wire, time: int) -> Buffer:
        nbytes = wire.sample_bytes * (graph.samples if wire.per_sample else 1)
        return Buffer(wire.name, wire.layer, nbytes, time, last_read.get(wire, time))

    buffers = {wire: fresh(wire, 0) for wire in graph.inputs.values()}
    for time, step in enumerate(passes):
        if isinstance(target := step.target, Wire):
            buffers[target] = fresh(target, time)
            for donor in _overwritable(step, target):
                if last_read[donor] == time and donor not in outputs:
                    shared, own = buffers[donor], buffers[target]
                    shared.name, shared.layer, shared.last = own.name, own.layer, own.last
                    buffers[target] = shared
                    break
    return buffers


def _overwritable(step: Op, target: Wire) -> list[Wire]:
    """The operands that `step` could write its result over."""
    allowed = step.kernel.in_place if step.kernel else ()
    needed_whole = _owners(slot for i, slot in enumerate(step.operands) if i not in allowed)
    return [
        wire
        for wire in _owners(step.operands)
        if wire not in needed_whole
        and (wire.size, wire.format, wire.per_sample)
        == (target.size, target.format, target.per_sample)
    ]


class Binding:
    """A plan with an arena, and with the tensors that its stored slots name."""

    def __init__(self, plan: Plan, tensors: Mapping[str, Tensor]) -> None:
        self.plan, self._tensors = plan, tensors
        self._memory = self.allocate(plan)
        steps = [
            Step(
                op,
                schedule,
                tuple(self._locate(slot) for slot in op.operands),
                self._locate(op.target),
                {key: self._memory[buffer] for key, buffer in scratch.items()},
            )
            for op, schedule, scratch in zip(plan.ops, plan.schedules, plan.scratch, strict=True)
        ]
        self.passes, self.update = steps[: plan.update_start], steps[plan.update_start :]

    @staticmethod
    def allocate(plan: Plan) -> dict[Buffer, NDArray[np.uint8]]:
        arena = allocate(plan.arena_bytes, f"the arena of {plan.graph.samples} sample(s) at once")
        return {buffer: arena[buffer.offset : buffer.end] for buffer in plan.buffers}

    def rows(self, wire: Wire) -> NDArray[np.float32]:
        """The memory of a float32 wire, with a row for each sample."""
        return self._locate(wire).data.view(np.float32).reshape(-1, wire.size)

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

    def _locate(self, slot: op.Slot) -> Location:
        assert isinstance(slot, Slot)
        if not isinstance(slot, Wire):
            tensor = self._tensors[slot.name]
            assert (tensor.size, tensor.format) == (slot.size, slot.format), slot.name
            return location_of(tensor)
        memory = self._memory[self.plan.buffer_of(slot)]
        stride = slot.sample_bytes if slot.per_sample else 0
        return Location(
            memory, memory[slot.scale_offset :], memory[slot.zero_point_offset :], stride
        )
