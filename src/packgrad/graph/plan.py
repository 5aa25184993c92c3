"""A graph scheduled and placed for one target: everything about a step but the values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from packgrad.core.errors import PluginError
from packgrad.core.op import Op
from packgrad.core.schedule import Schedule, schedule
from packgrad.graph.arena import Arena, Need
from packgrad.graph.graph import Graph
from packgrad.graph.passes import rewritten
from packgrad.graph.slots import Slot, Wire, wires_among
from packgrad.graph.targets import HOST, Target

_MOST_TRIES = 40


@dataclass(eq=False)
class Buffer:
    """A piece of the arena, alive from op `first` to op `last`, both included."""

    name: str
    layer: str
    nbytes: int
    first: int
    last: int
    scratch: bool = False
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.nbytes

    @property
    def need(self) -> Need:
        return Need(self.nbytes, self.first, self.last)


class Task(NamedTuple):
    """An op, how the funnel will run it, and the scratch that this takes."""

    op: Op
    schedule: Schedule
    scratch: dict[int | str, Buffer]

    @property
    def end(self) -> int:
        return max((buffer.end for buffer in self.scratch.values()), default=0)


class Plan:
    """The arena takes at most `room` bytes if it can, and otherwise as few as it can."""

    def __init__(self, graph: Graph, target: Target = HOST, room: int | None = None) -> None:
        #: The graph before and after the passes.
        self.recorded, self.graph = graph, rewritten(graph)
        self._target = target
        self.samples = graph.samples if target.batches else 1
        self.wires = _wire_buffers(self.graph, self.samples)
        if target.borrows_sample and _only_taken_in(sample := graph.inputs["x"], self.graph):
            del self.wires[sample]
        self._wire_buffers = list(dict.fromkeys(self.wires.values()))
        #: One for each of the graph's ops, and then one for each op of its update.
        self.tasks = [
            self._task(op, time, target.block_bytes[0])
            for time, op in enumerate([*self.graph.ops, *self.graph.update])
        ]
        #: The buffers that no budget can do without.
        self.needed = self.buffers
        tries = max(1, min(target.patience // len(self.needed), _MOST_TRIES))
        self._arena = Arena([buffer.need for buffer in self.needed], target.alignment, tries)
        for buffer, offset in zip(self.needed, self._arena.offsets.tolist(), strict=True):
            buffer.offset = offset
        # Even without room to spare, since a larger block can need less scratch than a small one.
        self._enlarge_blocks(None if room is None else max(room, self.arena_bytes))

    @property
    def buffers(self) -> list[Buffer]:
        return [*self._wire_buffers, *(b for task in self.tasks for b in task.scratch.values())]

    @property
    def arena_bytes(self) -> int:
        return max(buffer.end for buffer in self.buffers)

    def _enlarge_blocks(self, room: int | None) -> None:
        """Gives each op the largest blocks that fit between the wires that are alive with it."""
        usual, ceiling = self._target.usual_block_bytes, self.arena_bytes
        choices = [list(self._roomier(time)) for time in range(len(self.tasks))]
        for tasks in choices:
            ceiling = max([ceiling, *(task.end for size, task in tasks if size <= usual)])
        ceiling = ceiling if room is None else min(ceiling, room)
        for time, tasks in enumerate(choices):
            fitting = [task for _, task in tasks if task.end <= ceiling]
            self.tasks[time] = fitting[-1] if fitting else self.tasks[time]

    def _roomier(self, time: int) -> Iterator[tuple[int, Task]]:
        task = self.tasks[time]
        for size in self._target.block_bytes[1:]:
            if not task.schedule.is_cut:
                return
            before, task = task, self._task(task.op, time, size)
            if task.schedule != before.schedule:
                sizes = list(task.schedule.scratch.values())
                offsets = self._arena.beside(len(self._wire_buffers), time, sizes)
                for buffer, offset in zip(task.scratch.values(), offsets, strict=True):
                    buffer.offset = offset
                yield size, task

    def _task(self, op: Op, time: int, block_bytes: int) -> Task:
        try:
            how = schedule(op, self.samples, block_bytes, self._target.work_bytes)
        except PluginError as error:
            raise PluginError(f"{op.owner}: {error}") from None
        layer = op.target.layer if isinstance(op.target, Slot) else ""
        scratch = {
            key: Buffer(_scratch_name(op, key), layer, nbytes, time, time, scratch=True)
            for key, nbytes in how.scratch.items()
        }
        return Task(op, how, scratch)


def _only_taken_in(wire: Wire, graph: Graph) -> bool:
    """Whether one op alone reads the wire, and moves its values or gives as many packed ones."""
    readers = [op for op in graph.ops if wire in wires_among(op.operands)]
    if len(readers) != 1 or wire in wires_among(graph.outputs.values()):
        return False
    kernel, result = readers[0].kernel, readers[0].target
    return bool(kernel and kernel.movement) or (result.format.packed and result.size == wire.size)


def _scratch_name(op: Op, key: int | str) -> str:
    what = f"staged operand {key}" if isinstance(key, int) else f"{key} scratch"
    return f"{op.owner}: {what} of {op.kernel.name if op.kernel else ''}"


def _wire_buffers(graph: Graph, samples: int) -> dict[Wire, Buffer]:
    """A buffer for each wire. One that is written over another prolongs that one's."""
    last_reads, end = graph.last_reads(), max(len(graph.ops) - 1, 0)
    births = [(wire, 0) for wire in graph.inputs.values()]
    ops = enumerate((*graph.ops, *graph.update))
    births += [(op.target, time) for time, op in ops if isinstance(op.target, Wire)]
    buffers: dict[Wire, Buffer] = {}
    for wire, time in births:
        nbytes = wire.sample_bytes * (samples if wire.per_sample else 1)
        donor = graph.donors.get(wire)
        buffer = buffers[wire] = buffers[donor] if donor else Buffer("", "", nbytes, time, time)
        buffer.name, buffer.layer = wire.name, wire.layer
        last = last_reads.get(wire, time)
        buffer.last = last if time > end else min(last, end)
    return buffers
