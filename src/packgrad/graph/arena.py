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


def place(buffers: Sequence[Buffer], turn: int) -> int:
    """Sets every offset and returns the arena's size. Backward starts at op `turn`.

    What forward saves for backward is alive at the turn all at once and freed in reverse, so it is
    stacked. Each of the rest, largest first, takes the lowest gap above that stack and meets only
    its few neighbours in time. The work is thus proportional to the number of buffers.
    """
    ops = max(buffer.last for buffer in buffers) + 1
    saved = [b for b in buffers if b.first <= turn <= b.last and b.last - b.first > _SHORT_LIFE]
    floor = _stack(saved, turn, ops)

    alive: list[list[Buffer]] = [[] for _ in range(ops)]
    stacked = set(saved)
    others = [buffer for buffer in buffers if buffer not in stacked]
    for buffer in sorted(others, key=lambda b: (b.scratch, -b.nbytes)):
        life = range(buffer.first, buffer.last + 1)
        offset = _aligned(max(floor[op] for op in life), buffer)
        for neighbour in sorted({b for op in life for b in alive[op]}, key=lambda b: b.offset):
            if offset + buffer.nbytes <= neighbour.offset:
                break
            offset = max(offset, _aligned(neighbour.end, buffer))
        buffer.offset = offset
        for op in life:
            alive[op].append(buffer)
    return max(buffer.end for buffer in buffers)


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
