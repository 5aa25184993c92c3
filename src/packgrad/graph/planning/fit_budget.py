"""Makes a graph's arena smaller by results that overwrite their operand, pipelines and reruns.

The ops are divided into stretches, each a single op or a pipeline. Of the divisions whose largest
stretch fits the room, or else is least, the one with the fewest instructions is taken. This is done
for the graph as it is, and with a few selections of reruns.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from packgrad.core.op import Op
from packgrad.graph.graph import Graph
from packgrad.graph.passes.in_place import overwritable_by_tiles
from packgrad.graph.pipelines import Pipeline, can_pipeline, pipelines_of
from packgrad.graph.planning.choices import (
    Choice,
    Ways,
    usual,
)
from packgrad.graph.planning.recomputing import Demand, Rerun, cheapest_reruns, with_reruns
from packgrad.graph.planning.targets import Target
from packgrad.graph.slots import Wire, wires_among
from packgrad.graph.tiling import Tiling, tiling_of

# This keeps planning time proportional to the ops.
_LONGEST_PIPELINE = 16


class _Stretch(NamedTuple):
    first: int
    #: The bytes of the wires that are alive, and the ways to run each of its ops.
    wire_bytes: int
    choices: Sequence[Sequence[Choice]]
    pipeline: Pipeline | None = None
    donors: Mapping[Wire, Wire] = {}

    @property
    def least(self) -> int:
        return self.wire_bytes + max(choices[0].nbytes for choices in self.choices)

    def cost(self, room: int) -> float:
        free = room - self.wire_bytes
        return sum(min(c.cost for c in choices if c.nbytes <= free) for choices in self.choices)


class _Division(NamedTuple):
    #: The room that was asked for, or else the least that will do.
    room: int
    cost: float
    graph: Graph


class BudgetFitter:
    """`borrowed` are the inputs that take no room."""

    def __init__(self, graph: Graph, target: Target, borrowed: Sequence[Wire], ways: Ways) -> None:
        self._graph = replace(graph, ops=_with_pipelines_unbroken(graph.ops))
        self._target, self._borrowed, self._ways = target, borrowed, ways
        self._stretches = cache(self._stretches_with)

    def within(self, room: int) -> list[Graph]:
        """The cheapest graph that fits but for gaps. If none does, the best and the plainest."""
        plain = self._stretches(())
        divisions: dict[tuple[Rerun, ...], _Division] = {}

        def divided(demands: Sequence[Demand], aim: int) -> _Division:
            reruns = cheapest_reruns(self._graph, demands, aim) if demands else ()
            if reruns not in divisions:
                divisions[reruns] = self._stretches(reruns).divided(room)
            return divisions[reruns]

        saving, tight = divided((), room), plain.demands(roomy=False)
        if (reached := divided(tight, room).room) > room:
            # The forward pass may be what sets the least, and then fewer reruns will do.
            divided(tight, reached)
        else:
            # More reruns leave room for larger tiles, which may more than pay for them.
            divided(plain.demands(roomy=True), room)
        best = min(divisions.values(), key=lambda division: division[:2])
        return [best.graph] if best.room <= room or best is saving else [saving.graph, best.graph]

    def _stretches_with(self, reruns: Sequence[Rerun]) -> _Stretches:
        graph = with_reruns(self._graph, reruns) if reruns else self._graph
        return _Stretches(graph, self._target, self._borrowed, self._ways)


def _with_pipelines_unbroken(ops: Sequence[Op]) -> list[Op]:
    """Puts what packs an op's input for backward before that op, since it would end a pipeline."""
    result = list(ops)
    for time in range(1, len(ops)):
        before, op = result[time - 1 : time + 1]
        match op.operands, op.target:
            case (Wire() as source,), Wire(format=format) if format.packed and not format.grid:
                if source.owner in wires_among(before.operands) and can_pipeline(tiling_of(before)):
                    result[time - 1 : time + 1] = op, before
    return result


class _Stretches:
    def __init__(self, graph: Graph, target: Target, borrowed: Sequence[Wire], ways: Ways) -> None:
        self._graph, self._target, self._last_reads = graph, target, graph.last_reads()
        self._borrowed, self._ways = borrowed, ways
        self._tilings = [ways.tiling(op) for op in graph.ops]
        changes = [0] * (len(graph.ops) + 2)
        births = [(wire, -1) for wire in graph.inputs.values() if wire not in borrowed]
        births += [(w, time) for time, op in enumerate(graph.ops) for w in wires_among([op.target])]
        for wire, time in births:
            changes[time + 1] += self._bytes(wire)
            changes[self._last_reads.get(wire, time) + 1] -= self._bytes(wire)
        #: The bytes that are alive as each op begins.
        self._before = list(accumulate(changes))
        self._single = [list(self._alone(time)) for time in range(len(graph.ops))]

    def demands(self, roomy: bool) -> list[Demand]:
        """Of each op on its own: at its usual speed if `roomy`, and otherwise at its smallest."""
        demands = []
        for before, stretches in zip(self._before, self._single, strict=False):
            fast = usual(stretches[0].choices[0])
            least = min(stretch.least for stretch in stretches)
            need = stretches[0].wire_bytes + fast.nbytes if roomy else least
            demands.append(Demand(before, need - before, fast.cost))
        return demands

    def divided(self, room: int) -> _Division:
        ending, room = self._within(room)
        best: list[tuple[float, _Stretch]] = []
        for stretches in ending:
            fitting = (s for s in stretches if s.least <= room)
            totals = [((best[s.first - 1][0] if s.first else 0) + s.cost(room), s) for s in fitting]
            best.append(
                min(totals, key=lambda total: total[0], default=(float("inf"), stretches[0]))
            )
        pipelines: list[Pipeline] = []
        donors: dict[Wire, Wire] = {}
        end = len(best)
        while end:
            stretch = best[end - 1][1]
            pipelines += [stretch.pipeline] if stretch.pipeline else []
            donors |= stretch.donors
            end = stretch.first
        graph = replace(self._graph, donors=donors, pipelines=pipelines[::-1])
        return _Division(room, best[-1][0], graph)

    def _within(self, room: int) -> tuple[list[list[_Stretch]], int]:
        """The stretches that end with each op, and `room` or else the least that they allow."""
        ending = [list(stretches) for stretches in self._single]
        needs = [min(stretch.least for stretch in stretches) for stretches in ending]
        pipelinable = [can_pipeline(tiling) for tiling in self._tilings]
        room = max([room, *(n for n, can in zip(needs, pipelinable, strict=True) if not can)])
        peaks = [0]
        for last, stretches in enumerate(ending):
            first = last
            while (
                first > max(last + 1 - _LONGEST_PIPELINE, 0)
                and pipelinable[last]
                and pipelinable[first - 1]
            ):
                first -= 1
                if max(stretches[0].least for stretches in ending[first : last + 1]) > room:
                    stretches += self._pipelines(first, last)
            peaks.append(min(max(peaks[s.first], s.least) for s in stretches))
        return ending, max(room, peaks[-1])

    def _bytes(self, wire: Wire) -> int:
        return -(-wire.sample_bytes // self._target.alignment) * self._target.alignment

    def _alone(self, time: int) -> Iterator[_Stretch]:
        op, before = self._graph.ops[time], self._before[time]
        choices, result = self._ways.alone(op), op.target
        if not isinstance(result, Wire):
            yield _Stretch(time, before, [choices])
        elif donor := self._graph.donors.get(result):
            yield _Stretch(time, before, [choices], donors={result: donor})
        else:
            yield _Stretch(time, before + self._bytes(result), [choices])
            for wire in overwritable_by_tiles(op):
                dies = self._last_reads[wire] == time and wire not in self._borrowed
                if dies and (choices := self._ways.overwriting(op)):
                    yield _Stretch(time, before, [choices], donors={result: wire})

    def _pipelines(self, first: int, last: int) -> Iterator[_Stretch]:
        tilings: list[Tiling] = [tiling for tiling in self._tilings[first : last + 1] if tiling]
        results = wires_among(tiling.op.target for tiling in tilings)
        kept = {wire for wire in results if self._last_reads.get(wire, last) > last}
        # The account includes the sample, so what is made of a borrowed one stays whole.
        taking = (t.op for t in tilings if set(wires_among(t.op.operands)) & set(self._borrowed))
        kept.update(wires_among(op.target for op in taking))
        for pipeline in pipelines_of(first, tilings, kept):
            if not pipeline.line_buffers:
                return
            held = sum(self._bytes(pipeline.line_buffers.get(wire, wire)) for wire in results)
            paced = zip(tilings, pipeline.paces, strict=True)
            choices = [self._ways.in_pipeline(tiling.op, pace.tile) for tiling, pace in paced]
            if all(choices):
                yield _Stretch(first, self._before[first] + held, choices, pipeline)
