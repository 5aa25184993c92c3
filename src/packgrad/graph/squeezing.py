"""Makes a graph's arena smaller by tiles: results that overwrite their operand, and streams.

The ops are divided into stretches, each a single op or a stream. Of the divisions whose largest
stretch fits the room, or else is least, the one with the fewest instructions is taken.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from packgrad.core.op import Op
from packgrad.graph.choices import Choice, choices_for, overwriting_choices, streaming_choices
from packgrad.graph.graph import Graph
from packgrad.graph.passes.in_place import overwritable_by_tiles
from packgrad.graph.slots import Wire, wires_among
from packgrad.graph.streams import Stream, can_stream, streams_of
from packgrad.graph.targets import Target
from packgrad.graph.tiling import Tiling, tiling_of

# This keeps planning time proportional to the ops.
_LONGEST_STREAM = 16


class _Stretch(NamedTuple):
    first: int
    #: The bytes of the wires that are alive, and the ways to run each of its ops.
    wire_bytes: int
    choices: Sequence[Sequence[Choice]]
    stream: Stream | None = None
    donors: Mapping[Wire, Wire] = {}

    @property
    def least(self) -> int:
        return self.wire_bytes + max(choices[0].nbytes for choices in self.choices)

    def cost(self, room: int) -> float:
        free = room - self.wire_bytes
        return sum(min(c.cost for c in choices if c.nbytes <= free) for choices in self.choices)


def squeezed(graph: Graph, target: Target, room: int, borrowed: Sequence[Wire] = ()) -> Graph:
    """`borrowed` are the inputs that take no room."""
    graph = replace(graph, ops=_with_streams_unbroken(graph.ops))
    ending, room = _Stretches(graph, target, borrowed).within(room)
    best: list[tuple[float, _Stretch]] = []
    for stretches in ending:
        fitting = (s for s in stretches if s.least <= room)
        totals = [((best[s.first - 1][0] if s.first else 0) + s.cost(room), s) for s in fitting]
        best.append(min(totals, key=lambda total: total[0], default=(float("inf"), stretches[0])))
    streams: list[Stream] = []
    donors: dict[Wire, Wire] = {}
    end = len(best)
    while end:
        stretch = best[end - 1][1]
        streams += [stretch.stream] if stretch.stream else []
        donors |= stretch.donors
        end = stretch.first
    return replace(graph, donors=donors, streams=streams[::-1])


def _with_streams_unbroken(ops: Sequence[Op]) -> list[Op]:
    """Puts what packs an op's input for backward before that op, since it would end a stream."""
    result = list(ops)
    for time in range(1, len(ops)):
        before, op = result[time - 1 : time + 1]
        match op.operands, op.target:
            case (Wire() as source,), Wire(format=format) if format.packed and not format.grid:
                if source.owner in wires_among(before.operands) and can_stream(tiling_of(before)):
                    result[time - 1 : time + 1] = op, before
    return result


class _Stretches:
    def __init__(self, graph: Graph, target: Target, borrowed: Sequence[Wire]) -> None:
        self._graph, self._target, self._last_reads = graph, target, graph.last_reads()
        self._borrowed = borrowed
        self._tilings = [tiling_of(op) for op in graph.ops]
        self._streaming = cache(self._streaming_choices)
        changes = [0] * (len(graph.ops) + 2)
        births = [(wire, -1) for wire in graph.inputs.values() if wire not in borrowed]
        births += [(w, time) for time, op in enumerate(graph.ops) for w in wires_among([op.target])]
        for wire, time in births:
            changes[time + 1] += self._bytes(wire)
            changes[self._last_reads.get(wire, time) + 1] -= self._bytes(wire)
        #: The bytes that are alive as each op begins.
        self._before = list(accumulate(changes))

    def within(self, room: int) -> tuple[list[list[_Stretch]], int]:
        """The stretches that end with each op, and `room` or else the least that they allow."""
        ending = [list(self._alone(time)) for time in range(len(self._tilings))]
        needs = [min(stretch.least for stretch in stretches) for stretches in ending]
        streamable = [can_stream(tiling) for tiling in self._tilings]
        room = max([room, *(n for n, can in zip(needs, streamable, strict=True) if not can)])
        peaks = [0]
        for last, stretches in enumerate(ending):
            first = last
            while (
                first > max(last + 1 - _LONGEST_STREAM, 0)
                and streamable[last]
                and streamable[first - 1]
            ):
                first -= 1
                if max(stretches[0].least for stretches in ending[first : last + 1]) > room:
                    stretches += self._streams(first, last)
            peaks.append(min(max(peaks[s.first], s.least) for s in stretches))
        return ending, max(room, peaks[-1])

    def _bytes(self, wire: Wire) -> int:
        return -(-wire.sample_bytes // self._target.alignment) * self._target.alignment

    def _alone(self, time: int) -> Iterator[_Stretch]:
        op, tiling, before = self._graph.ops[time], self._tilings[time], self._before[time]
        choices, result = choices_for(op, 1, self._target), op.target
        if not isinstance(result, Wire):
            yield _Stretch(time, before, [choices])
        elif donor := self._graph.donors.get(result):
            yield _Stretch(time, before, [choices], donors={result: donor})
        else:
            yield _Stretch(time, before + self._bytes(result), [choices])
            for wire in overwritable_by_tiles(op):
                assert tiling is not None
                dies = self._last_reads[wire] == time and wire not in self._borrowed
                if dies and (choices := overwriting_choices(tiling, self._target)):
                    yield _Stretch(time, before, [choices], donors={result: wire})

    def _streams(self, first: int, last: int) -> Iterator[_Stretch]:
        tilings: list[Tiling] = [tiling for tiling in self._tilings[first : last + 1] if tiling]
        results = wires_among(tiling.op.target for tiling in tilings)
        kept = {wire for wire in results if self._last_reads.get(wire, last) > last}
        # The account includes the sample, so what is made of a borrowed one stays whole.
        taking = (t.op for t in tilings if set(wires_among(t.op.operands)) & set(self._borrowed))
        kept.update(wires_among(op.target for op in taking))
        for stream in streams_of(first, tilings, kept):
            if not stream.line_buffers:
                return
            held = sum(self._bytes(stream.line_buffers.get(wire, wire)) for wire in results)
            paced = zip(stream.times, stream.paces, strict=True)
            choices = [self._streaming(time, pace.tile) for time, pace in paced]
            if all(choices):
                yield _Stretch(first, self._before[first] + held, choices, stream)

    def _streaming_choices(self, time: int, tile: int) -> list[Choice]:
        tiling = self._tilings[time]
        assert tiling is not None
        return streaming_choices(tiling, tile, self._target)
