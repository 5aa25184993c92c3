"""Neighbouring ops that take turns, a few lines each, so that only line buffers lie between them.

In each round every op computes its next tile. An op starts as many lines late as its windows have
to wait for, and nothing is computed twice.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from packgrad.core.tiles import Side
from packgrad.graph.slots import Wire
from packgrad.graph.tiling import Planes, Tiling


class Pace(NamedTuple):
    """In round r an op computes `tile` lines from `r * tile - delay`, as far as they exist."""

    tile: int
    delay: int


@dataclass(frozen=True)
class Pipeline:
    #: The time of its first op.
    first: int
    paces: Sequence[Pace]
    rounds: int
    #: For each wire that never exists whole, what is held of it: (planes, positions).
    line_buffers: Mapping[Wire, Wire]

    @property
    def times(self) -> range:
        return range(self.first, self.first + len(self.paces))


class _Link(NamedTuple):
    """A wire from one of the ops to a later one."""

    wire: Wire
    writer: int
    reader: int
    written: Planes
    read: Planes
    #: The positions that the reader moves on by with each line, and the first and the last
    #: that its line 0 takes, where padding counts as negative.
    step: int
    start: int
    end: int


def can_pipeline(tiling: Tiling | None) -> bool:
    """Whether tiles of the result can be final, which those under one fresh scale are not."""
    if tiling is None or tiling.result is None or tiling.backwards:
        return False
    format = tiling.op.target.format
    return not format.quantized or bool(format.grid or format.group)


def pipelines_of(
    first: int, tilings: Sequence[Tiling], kept: Container[Wire]
) -> Iterator[Pipeline]:
    """Pipelines of these ops, with ever larger tiles. The wires in `kept` have to exist whole."""
    links = list(_links(tilings))
    least = _least_tiles(tilings, links)
    if least is None or any(link.written.number != link.read.number for link in links):
        return
    for factor in (1 << power for power in range(30)):
        tiles = [factor * tile for tile in least]
        if all(tile >= tiling.lines for tile, tiling in zip(tiles, tilings, strict=True)):
            return
        paces = [Pace(tile, 0) for tile in tiles]
        for link in links:
            waiting = paces[link.writer].delay * link.written.width + link.end - link.step
            delay = max(paces[link.reader].delay, -(-waiting // link.step))
            paces[link.reader] = Pace(tiles[link.reader], delay)
        rounds = (-(-(t.lines + p.delay) // p.tile) for t, p in zip(tilings, paces, strict=True))
        yield Pipeline(first, paces, max(rounds), _line_buffers(links, paces, kept))


def _links(tilings: Sequence[Tiling]) -> Iterator[_Link]:
    writers: dict[object, tuple[int, Planes]] = {}
    for reader, tiling in enumerate(tilings):
        for index, read in tiling.operands.items():
            slot, axis = tiling.op.operands[index], tiling.axis
            if isinstance(slot, Wire) and slot.owner in writers:
                writer, written = writers[slot.owner]
                # A window that holds only padding is still given the nearest line.
                window = (axis.stride, -axis.pad, max(axis.span - axis.pad, 1))
                lines = window if read.side is Side.INPUT else (1, 0, 1)
                step, start, end = (count * read.width for count in lines)
                yield _Link(slot.owner, writer, reader, written, read, step, start, end)
        assert tiling.result is not None
        writers[tiling.op.target] = reader, tiling.result


def _least_tiles(tilings: Sequence[Tiling], links: Sequence[_Link]) -> list[int] | None:
    """Tiles with which each op takes as much in a round as it is given, if there are any."""
    rates = {len(tilings) - 1: Fraction(1)}
    for _ in tilings:
        for link in reversed(links):
            if link.reader in rates:
                rates.setdefault(link.writer, rates[link.reader] * link.step / link.written.width)
            elif link.writer in rates:
                rates[link.reader] = rates[link.writer] * link.written.width / link.step
        if len(rates) == len(tilings):
            break
    else:
        return None
    if any(rates[k.writer] * k.written.width != rates[k.reader] * k.step for k in links):
        return None
    common = math.lcm(*(rate.denominator for rate in rates.values()))
    return [int(rates[index] * common) for index in range(len(tilings))]


def _line_buffers(
    links: Sequence[_Link], paces: Sequence[Pace], kept: Container[Wire]
) -> dict[Wire, Wire]:
    """Each holds from the oldest position that a round reads to the newest that it writes."""
    buffers: dict[Wire, Wire] = {}
    for link in links:
        wire, writer, reader = link.wire, paces[link.writer], paces[link.reader]
        unread = reader.delay * link.step - link.start - writer.delay * link.written.width
        held = writer.tile * link.written.width + max(unread, 0)
        held = max(held, buffers[wire].shape[1] if wire in buffers else 0)
        buffers[wire] = replace(wire, shape=(link.written.number, held))
    return {
        wire: buffer
        for wire, buffer in buffers.items()
        if buffer.size < wire.size and not (wire in kept or wire.opaque or wire.format.group)
    }
