"""How a kernel's result moves when its operands move on in time, so that a stream can keep it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from packgrad.core.kernels.geometry import Axis

if TYPE_CHECKING:
    from packgrad.core.kernel import Kernel

_Entry = TypeVar("_Entry")


class Lines(NamedTuple):
    """Memory as [outer, length, inner], with time in the middle. A column is one such position."""

    outer: int
    length: int
    inner: int

    @classmethod
    def of(cls, shape: Sequence[int], axis: int) -> Lines:
        return cls(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))

    def axis_in(self, shape: Sequence[int]) -> int | None:
        """The axis of this shape that is time, if one is."""
        return next((axis for axis in range(len(shape)) if Lines.of(shape, axis) == self), None)


class Slide(NamedTuple):
    """A kernel's declaration that each column of its result comes from one window of columns."""

    axis: Axis
    result: Lines
    #: The same kernel for fewer windows, from their `Axis`.
    piece: Callable[..., Kernel]
    #: If not 0, a piece has one more operand, which it updates: so many words that start as zeros.
    #: It gets each column once, in order. `piece` also takes how many to pass over at the start,
    #: since they begin before the stream does.
    carried: int = 0
    #: If not 0, the kernel raises what lies more than this below its largest result. No piece does.
    depth: float = 0.0
    #: Whether each result depends on one element alone, and never falls as that rises.
    rises: bool = False


def pointwise(result: Lines, piece: Callable[[int], Kernel], rises: bool = False) -> Slide:
    """For a kernel that maps column to column. `piece` takes their number."""
    return Slide(Axis(result.length, result.length), result, lambda a: piece(a.out), rises=rises)


def windowed(
    lines: Lines,
    channels: tuple[int, int],
    axes: Sequence[Axis],
    kernel: Callable[[Sequence[Axis]], Kernel],
) -> Slide | None:
    """For windows along `axes`, from so many `channels` to so many."""
    time = lines.axis_in((channels[0], *(axis.size for axis in axes)))
    if not time:
        return None
    result = Lines.of((channels[1], *(axis.out for axis in axes)), time)
    before, after = axes[: time - 1], axes[time:]
    return Slide(axes[time - 1], result, lambda axis: kernel([*before, axis, *after]))


def with_axis(axes: tuple[_Entry, ...], axis: int, entry: _Entry) -> tuple[_Entry, ...]:
    return (*axes[:axis], entry, *axes[axis + 1 :])
