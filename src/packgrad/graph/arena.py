"""Gives buffers offsets in one arena, so that no two overlap while both are alive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from packgrad.core.checks import ALIGNMENT

# Aligning a smaller buffer to a vector would waste more than it gains.
_SMALL_BYTES, _SMALL_ALIGNMENT = 4 * ALIGNMENT, 8
# Buffers that live through the turn from forward to backward for longer than this are stacked.
_SHORT_LIFE = 8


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


class Arena:
    """Sets the offset of every buffer. Backward starts at op `turn`.

    What forward saves for backward is alive at the turn all at once and freed in reverse, so it is
    stacked. Each of the rest, largest first, takes the lowest gap above that stack and meets only
    its few neighbours in time. The work is thus proportional to the number of buffers.
    """

    def __init__(self, buffers: Sequence[Buffer], turn: int) -> None:
        ops = max(buffer.last for buffer in buffers) + 1
        saved = [b for b in buffers if b.first <= turn <= b.last and b.last - b.first > _SHORT_LIFE]
        self._floor = _stack(saved, turn, ops)
        self._alive: list[list[Buffer]] = [[] for _ in range(ops)]
        stacked = set(saved)
        self._place([buffer for buffer in buffers if buffer not in stacked])
        self.nbytes = max(buffer.end for buffer in buffers)

    def exchange_scratch(self, op: int, scratch: Sequence[Buffer]) -> bool:
        """Gives an op other scratch, if there is room for it without growing."""
        before = self._alive[op]
        self._alive[op] = [buffer for buffer in before if not buffer.scratch]
        self._place(scratch)
        fits = all(buffer.end <= self.nbytes for buffer in scratch)
        if not fits:
            self._alive[op] = before
        return fits

    def _place(self, buffers: Sequence[Buffer]) -> None:
        for buffer in sorted(buffers, key=lambda b: (b.scratch, -b.nbytes)):
            life = range(buffer.first, buffer.last + 1)
            offset = _aligned(max(self._floor[op] for op in life), buffer)
            neighbours = {other for op in life for other in self._alive[op]}
            for neighbour in sorted(neighbours, key=lambda b: b.offset):
                if offset + buffer.nbytes <= neighbour.offset:
                    break
                offset = max(offset, _aligned(neighbour.end, buffer))
            buffer.offset = offset
            for op in life:
                self._alive[op].append(buffer)


def _aligned(offset: int, buffer: Buffer) -> int:
    alignment = ALIGNMENT if buffer.nbytes >= _SMALL_BYTES else _SMALL_ALIGNMENT
    return -(-offset // alignment) * alignment


def _stack(saved: list[Buffer], turn: int, ops: int) -> list[int]:
    """Stacks `saved`, the last to be freed lowest; returns the stack's height at each op."""
    floor = [0] * ops
    top = 0
    for buffer in sorted(saved, key=lambda b: (-b.last, b.first)):
        buffer.offset = _aligned(top, buffer)
        top = floor[buffer.first] = floor[buffer.last] = buffer.end
    for op in range(1, turn + 1):
        floor[op] = max(floor[op], floor[op - 1])
    for op in range(ops - 2, turn - 1, -1):
        floor[op] = max(floor[op], floor[op + 1])
    return floor
