"""Gives buffers offsets in one arena, so that no two overlap while both are alive.

It knows only sizes and lifetimes. Buffers are placed one by one, each in the lowest gap that is
free for its whole life. That can leave holes, so several orders are tried: the largest first, those
at the peak first, and then both again with the largest that stuck out moved to the front. This
stops near the most that is alive at once. It need not find the optimum, which is NP-hard.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_CLOSE_ENOUGH = 1.002


class Need(NamedTuple):
    """This many bytes from op `first` to op `last`, both included."""

    nbytes: int
    first: int
    last: int


def bytes_alive(needs: Sequence[Need]) -> Integers:
    """How much is alive at each op."""
    sizes, firsts, lasts = np.array(needs, np.int64).T
    changes = np.zeros(lasts.max() + 2, np.int64)
    np.add.at(changes, firsts, sizes)
    np.add.at(changes, lasts + 1, -sizes)
    return changes.cumsum()[:-1]


class Arena:
    """`offsets` has the place of each need, a multiple of `alignment`.

    If it `leads`, the first need lies at the start.
    """

    def __init__(
        self, needs: Sequence[Need], alignment: int, tries: int = 1, leads: bool = False
    ) -> None:
        self._alignment = alignment
        needs = [need._replace(nbytes=self._aligned(need.nbytes)) for need in needs]
        self._sizes, self._firsts, self._lasts = np.array(needs, np.int64).T.copy()
        alive, lives = bytes_alive(needs), self._lasts - self._firsts
        at_peak = (self._firsts <= alive.argmax()) & (alive.argmax() <= self._lasts)
        orders = [np.lexsort((-lives, -self._sizes)), np.lexsort((-self._sizes, -lives * at_peak))]
        enough = alive.max() * _CLOSE_ENOUGH
        placements = []
        for _ in range(tries):
            order = orders.pop(0)
            order = np.append(0, order[order != 0]) if leads else order
            placements.append(self._place(order))
            sticking_out = np.flatnonzero((placements[-1] + self._sizes)[order] > enough)
            if not sticking_out.size:
                break
            chosen = sticking_out[self._sizes[order[sticking_out]].argmax()]
            orders.append(np.concatenate([order[chosen : chosen + 1], np.delete(order, chosen)]))
        self.offsets = min(placements, key=lambda offsets: (offsets + self._sizes).max())

    def beside(self, count: int, time: int, sizes: Sequence[int]) -> list[int]:
        """Offsets for buffers that live only at `time`, among the first `count` needs."""
        alive = (self._firsts[:count] <= time) & (time <= self._lasts[:count])
        starts = self.offsets[:count][alive]
        ends, offsets = starts + self._sizes[:count][alive], [0] * len(sizes)
        for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
            size = self._aligned(sizes[index])
            offsets[index] = _lowest_gap(starts, ends, size)
            starts, ends = np.append(starts, offsets[index]), np.append(ends, offsets[index] + size)
        return offsets

    def _aligned(self, nbytes: int) -> int:
        return -(-nbytes // self._alignment) * self._alignment

    def _place(self, order: Integers) -> Integers:
        sizes, firsts, lasts = self._sizes[order], self._firsts[order], self._lasts[order]
        starts = np.zeros_like(sizes)
        for i, size in enumerate(sizes):
            (met,) = ((firsts[:i] <= lasts[i]) & (firsts[i] <= lasts[:i])).nonzero()
            starts[i] = _lowest_gap(starts[met], starts[met] + sizes[met], size)
        return np.take(starts, order.argsort())


def _lowest_gap(starts: Integers, ends: Integers, size: int) -> int:
    """The lowest offset at which `size` bytes meet none of these spans."""
    if not starts.size or starts.min() >= size:
        return 0
    # Sorted apart, the k-th end lies below the next start only where no span covers the gap.
    starts, ends = np.sort(starts), np.sort(ends)
    (gaps,) = (starts[1:] - ends[:-1] >= size).nonzero()
    return int(ends[gaps[0] if gaps.size else -1])
