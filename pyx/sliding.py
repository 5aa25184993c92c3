"""Sliding windows, and how a kernel's result moves in time, so that a stream can keep it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

if TYPE_CHECKING:
    from packgrad.core.kernel import Kernel

_Entry = TypeVar("_Entry")


class Axis(NamedTuple):
    """Tap k of window o reads position `o * stride + k * dilation - pad`, if that is inside."""

    size: int = 1
    out: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def is_pointwise(self) -> bool:
        return (self.kernel, self.stride, self.pad, self.out) == (1, 1, 0, self.size)

    @property
    def windows_reach_input(self) -> bool:
        """Whether every window has a tap that is not padding."""
        if self.dilation <= self.size:
            return self.pad < self.span and (self.out - 1) * self.stride - self.pad < self.size
        # The taps are so far apart that they can step over the whole input.
        first, last = -self.pad, (self.out - 1) * self.stride - self.pad
        if first <= -self.span or last >= self.size:
            return False
        # The remainders repeat after one period, and only so many differ that are small enough.
        period = min(self.out, self.dilation // math.gcd(self.stride, self.dilation))
        if period > self.size:
            return False
        return bool(((first + np.arange(period) * self.stride) % self.dilation < self.size).all())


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
