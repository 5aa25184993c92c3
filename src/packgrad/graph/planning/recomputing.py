"""Lets wires die in the forward pass, and makes them again just before backward reads them.

A rerun runs a short stretch of the forward pass a second time, from wires that backward keeps
anyway. Its ops are copies with the same noise, so they give the same bytes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from packgrad.core.counterparts import BuiltIn
from packgrad.core.op import Op
from packgrad.core.slot import Slot
from packgrad.graph.graph import Graph
from packgrad.graph.passes.dead_ops import drop_dead_ops
from packgrad.graph.passes.in_place import work_in_place
from packgrad.graph.slots import Wire, wires_among

# These keep planning time proportional to the ops.
_LONGEST_STRETCH, _MOST_SELECTIONS = 20, 12


class Demand(NamedTuple):
    """What one op takes."""

    #: The bytes that are alive as it begins, and those that its result and scratch add.
    before: int
    added: int
    instructions: float


class Rerun(NamedTuple):
    #: Where its stretch begins, the ops that it repeats, and the op that it comes before.
    first: int
    times: tuple[int, ...]
    due: int
    #: The bytes that it frees until then, and the most that are alive while it runs.
    freed: int
    peak: int
    instructions: float


class _Selection(NamedTuple):
    instructions: float = 0
    freed: int = 0
    reruns: tuple[Rerun, ...] = ()


def cheapest_reruns(graph: Graph, demands: Sequence[Demand], room: int) -> tuple[Rerun, ...]:
    """Those with which backward fits `room`, or else takes as little as it can."""
    lives = _Lives(graph)
    ending = [list(lives.reruns_ending(last, demands)) for last in range(lives.turn)]
    if not any(ending):
        return ()
    needs = lives.needs(demands)
    rooms = range(max(room, 0), max(room, *needs) + 1)
    least = bisect_left(rooms, True, key=lambda size: bool(_fitting(ending, needs, size, 1)))
    return _fitting(ending, needs, rooms[least], _MOST_SELECTIONS)[0].reruns


def with_reruns(graph: Graph, reruns: Sequence[Rerun]) -> Graph:
    ops: list[Op] = []
    remade: dict[Wire, Wire] = {}
    due: dict[int, list[int]] = {}
    for rerun in reruns:
        due.setdefault(rerun.due, []).extend(rerun.times)
    for time, op in enumerate(graph.ops):
        for earlier in (graph.ops[index] for index in due.get(time, ())):
            wire = earlier.target
            assert isinstance(wire, Wire)
            remade[wire] = replace(wire, name=f"{wire.name}, made again")
            ops.append(replace(_reading(earlier, remade), target=remade[wire]))
        ops.append(_reading(op, remade))
    return work_in_place(drop_dead_ops(replace(graph, ops=ops, remade=tuple(remade.values()))))


def _reading(op: Op, remade: Mapping[Wire, Wire]) -> Op:
    def current(slot: Slot) -> Slot:
        if not isinstance(slot, Wire) or slot.owner not in remade:
            return slot
        return replace(slot, base=remade[slot.base]) if slot.base else remade[slot]

    operands = tuple(map(current, op.operands))
    return op if operands == op.operands else replace(op, operands=operands)


def _fitting(
    ending: Sequence[Sequence[Rerun]], needs: Sequence[int], room: int, count: int
) -> list[_Selection]:
    """Up to `count` selections, cheapest first. What a rerun frees helps every op above it."""
    below = [[_Selection()]]
    for last, need in enumerate(needs):
        options = [each for each in below[last] if need - each.freed <= room]
        for rerun in ending[last]:
            most = max(rerun.peak, *needs[rerun.first : last + 1])
            options += [
                _Selection(cost + rerun.instructions, freed + rerun.freed, (*reruns, rerun))
                for cost, freed, reruns in below[rerun.first]
                if most - freed <= room
            ]
        front: list[_Selection] = []
        for option in sorted(options, key=lambda each: (each.instructions, -each.freed)):
            if not front or option.freed > front[-1].freed:
                front.append(option)
        # The one that frees the most always stays, so thinning never loses a fit.
        kept = {(len(front) - 1) * step // max(count - 1, 1) for step in range(count - 1)}
        below.append([front[index] for index in sorted(kept | {len(front) - 1}) if front])
    return below[-1]


class _Lives:
    """Who reads and writes what, on both sides of the op that writes the loss."""

    def __init__(self, graph: Graph) -> None:
        self._ops, self._last_reads = graph.ops, graph.last_reads()
        loss = graph.outputs.get("loss")
        self.turn = next((time for time, op in enumerate(graph.ops) if op.target is loss), 0)
        self._outputs = set(wires_among(graph.outputs.values()))
        self._last_forward: dict[Slot, int] = {}
        self._first_backward: dict[Slot, int] = {}
        self._first_writes: dict[Slot, int] = {}
        for time, op in enumerate(graph.ops):
            self._first_writes.setdefault(op.target, time)
            for wire in wires_among(op.operands):
                if time <= self.turn:
                    self._last_forward[wire] = time
                else:
                    self._first_backward.setdefault(wire, time)

    def needs(self, demands: Sequence[Demand]) -> list[int]:
        """For each forward op, the most that backward takes while only earlier results can wait."""
        end = len(self._ops)
        reads = (self._first_backward.get(op.target, end) for op in self._ops[: self.turn - 1])
        edges = [*accumulate(reads, min, initial=end), self.turn]
        return [
            max((each.before + each.added for each in demands[start:stop]), default=0)
            for stop, start in pairwise(edges)
        ]

    def reruns_ending(self, last: int, demands: Sequence[Demand]) -> Iterator[Rerun]:
        """A wire that the forward pass reads after the stretch stays, for the next to start at."""
        dropped: set[Wire] = set()
        for first in range(last, max(last - _LONGEST_STRETCH, -1), -1):
            wire = self._ops[first].target
            is_inner = self._last_forward.get(wire, last) <= last and wire not in self._outputs
            if isinstance(wire, Wire) and is_inner and wire in self._first_backward:
                dropped.add(wire)
            if dropped and (rerun := self._rerun(first, last, dropped, demands)):
                yield rerun

    def _rerun(
        self, first: int, last: int, dropped: set[Wire], demands: Sequence[Demand]
    ) -> Rerun | None:
        due = min(self._first_backward[wire] for wire in dropped)
        freed = alive = sum(wire.sample_bytes for wire in dropped)
        wanted, times, peak = set(dropped), [], 0
        for time in range(last, first - 1, -1):
            op = self._ops[time]
            if not isinstance(op.target, Wire) or op.target not in wanted:
                continue
            if not self._repeats(op, due):
                return None
            wanted.remove(op.target)
            gone = {wire for wire in wires_among(op.operands) if self._last_reads[wire] < due}
            alive += sum(wire.sample_bytes for wire in gone - wanted) - op.target.sample_bytes
            wanted |= gone
            peak = max(peak, alive + demands[time].added)
            times.append(time)
        if wanted or times[-1] != first:
            return None
        cost = sum(demands[time].instructions for time in times)
        return Rerun(
            first, tuple(times[::-1]), due, freed, demands[due].before - freed + peak, cost
        )

    def _repeats(self, op: Op, due: int) -> bool:
        """Whether it would give the same bytes then. Only built-in kernels are known to be pure."""
        stored = (slot for slot in op.operands if not isinstance(slot, Wire))
        is_pure = op.kernel is not None and isinstance(op.kernel.c_counterpart, BuiltIn)
        unchanged = all(self._first_writes.get(slot, due) >= due for slot in stored)
        return is_pure and unchanged and op.mode == "write" and op.limit is None
