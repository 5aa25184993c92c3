"""A graph scheduled and placed for one target: everything about a step but the values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from packgrad.core.op import Op
from packgrad.core.schedule import Schedule
from packgrad.graph.graph import Graph
from packgrad.graph.passes import rewritten
from packgrad.graph.passes.in_place import overwritable
from packgrad.graph.passes.staging import StagedSample, only_taken_in, stage_sample
from packgrad.graph.planning.arena import Arena, Need
from packgrad.graph.planning.choices import Choice, Ways, usual
from packgrad.graph.planning.fit_budget import BudgetFitter
from packgrad.graph.planning.targets import HOST, Target
from packgrad.graph.slots import Slot, Wire

# What the arena may take beyond the usual choices. The first bytes buy the most speed.
_LEEWAY = 1792
_MOST_FITTINGS = 3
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

    def __init__(
        self,
        graph: Graph,
        target: Target = HOST,
        room: int | None = None,
        rewrite: Callable[[Graph], Graph] | None = None,
        staged: StagedSample | None = None,
    ) -> None:
        #: The graph before and after the passes.
        self.recorded, self.graph = graph, (rewrite or rewritten)(graph)
        self._target = target
        self.samples = graph.samples if target.batches else 1
        self.staged = staged
        if staged:
            self.graph, borrows = stage_sample(self.graph, staged.bits), not staged.in_arena
        else:
            borrows = target.borrows_sample and only_taken_in(graph.inputs["x"], self.graph)
        self._borrowed = [self.graph.inputs["x"]] if borrows else []
        self._ways = Ways(self.samples, target)
        self._place(self.graph)
        if target.tiles and room is not None and self.arena_bytes > room:
            self._fit_budget(room)
        self._use_room(None if room is None else max(room, self.arena_bytes))
        del self._ways, self._choices

    @property
    def buffers(self) -> list[Buffer]:
        return [*self._wire_buffers, *(b for task in self.tasks for b in task.scratch.values())]

    @property
    def arena_bytes(self) -> int:
        return max(buffer.end for buffer in self.buffers)

    def _place(self, graph: Graph) -> None:
        """Lays the graph out with the least scratch for each op."""
        self.graph, target = graph, self._target
        self.line_buffers = graph.line_buffers()
        wires = _wire_buffers(graph, self.samples)
        self.wires = {wire: place for wire, place in wires.items() if wire not in self._borrowed}
        self._wire_buffers = list(dict.fromkeys(self.wires.values()))
        ops = [*graph.ops, *graph.update]
        tiles = {t: p.tile for s in graph.pipelines for t, p in zip(s.times, s.paces, strict=True)}
        self._choices = [self._choices_for(op, tiles.get(time)) for time, op in enumerate(ops)]
        #: One for each of the graph's ops, and then one for each op of its update.
        self.tasks = [_task(op, time, self._choices[time][0]) for time, op in enumerate(ops)]
        #: The buffers that no budget can do without.
        self.needed = self.buffers
        tries = max(1, min(target.patience // len(self.needed), _MOST_TRIES))
        leads = bool(self.staged and self.staged.in_arena)
        self._arena = Arena([b.need for b in self.needed], target.alignment, tries, leads)
        for buffer, offset in zip(self.needed, self._arena.offsets.tolist(), strict=True):
            buffer.offset = offset

    def _choices_for(self, op: Op, pipeline_tile: int | None) -> list[Choice]:
        donor = self.graph.donors.get(op.target) if isinstance(op.target, Wire) else None
        if pipeline_tile is not None:
            return self._ways.in_pipeline(op, pipeline_tile)
        is_plain = donor is None or donor in overwritable(op)
        return self._ways.alone(op) if is_plain else self._ways.overwriting(op)

    def _fit_budget(self, room: int) -> None:
        """Takes the smallest graph, unless `room` has space for a cheaper one."""
        fitter = BudgetFitter(self.graph, self._target, self._borrowed, self._ways)
        sizes = [(self.arena_bytes, self.graph)]
        for graph in fitter.within(0):
            self._place(graph)
            sizes.append((self.arena_bytes, graph))
        least, smallest = min(sizes, key=lambda entry: entry[0])
        aim = room
        for _ in range(_MOST_FITTINGS if least < room else 0):
            self._place(fitter.within(max(aim, 0))[-1])
            if least <= self.arena_bytes <= room:
                return
            # The arena has gaps, so the graph may have to fit less than the room.
            aim -= max(self.arena_bytes - room, room // 64)
        if smallest is not self.graph:
            self._place(smallest)

    def _use_room(self, room: int | None) -> None:
        """Gives each op its fastest schedule that fits between the wires alive with it."""
        ceiling = self.arena_bytes
        for time, choices in enumerate(self._choices):
            if (choice := usual(choices)) is not choices[0]:
                ceiling = max(ceiling, self._beside_wires(time, choice).end)
        #: The arena without the leeway that only buys more speed.
        self.modest_bytes = ceiling
        ceiling = ceiling + _LEEWAY if room is None else min(ceiling + _LEEWAY, room)
        for time, choices in enumerate(self._choices):
            tasks = (self._beside_wires(time, c) for c in choices[:0:-1] if c.nbytes <= ceiling)
            self.tasks[time] = next((t for t in tasks if t.end <= ceiling), self.tasks[time])

    def _beside_wires(self, time: int, choice: Choice) -> Task:
        task = _task(self.tasks[time].op, time, choice)
        sizes = list(choice.schedule.scratch.values())
        offsets = self._arena.beside(len(self._wire_buffers), time, sizes)
        for buffer, offset in zip(task.scratch.values(), offsets, strict=True):
            buffer.offset = offset
        return task


def _task(op: Op, time: int, choice: Choice) -> Task:
    layer = op.target.layer if isinstance(op.target, Slot) else ""
    scratch = {
        key: Buffer(_scratch_name(op, key), layer, nbytes, time, time, scratch=True)
        for key, nbytes in choice.schedule.scratch.items()
    }
    return Task(op, choice.schedule, scratch)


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
    held = graph.line_buffers()
    for wire, time in births:
        nbytes = held.get(wire, wire).sample_bytes * (samples if wire.per_sample else 1)
        donor = graph.donors.get(wire)
        buffer = buffers[wire] = buffers[donor] if donor else Buffer("", "", nbytes, time, time)
        buffer.name, buffer.layer = wire.name, wire.layer
        last = last_reads.get(wire, time)
        buffer.last = last if time > end else min(last, end)
    # The ops of a pipeline take turns, so what one of them uses is alive during all.
    spans = {time: pipeline.times for pipeline in graph.pipelines for time in pipeline.times}
    for buffer in buffers.values():
        buffer.first = spans.get(buffer.first, [buffer.first])[0]
        buffer.last = spans.get(buffer.last, [buffer.last])[-1]
    return buffers
