"""The strided copy that permutes, pads, slices and repeats, of portable/kernels/moves.h."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from packgrad.core.blocks import Blocks
from packgrad.core.checks import Shape
from packgrad.core.counterparts import BuiltIn
from packgrad.core.errors import ShapeError
from packgrad.core.kernel import Kernel
from packgrad.core.kernels.int8 import grid_of
from packgrad.core.kernels.turning import VectorMove
from packgrad.core.peepholes import NARROW, narrow
from packgrad.core.sliding import Axis, Lines, Slide, with_axis
from packgrad.core.slot import Slot

MOST_LEGS = 6


class Leg(NamedTuple):
    """A `pg_leg`."""

    size: int = 1
    first: int = 0
    count: int = 1  # type: ignore[assignment]
    every: int = 1
    stride: int = 1

    @property
    def is_full(self) -> bool:
        return self.count == self.size


class Movement(NamedTuple):
    """In NumPy's terms, `y[placed] = x[taken].transpose(order)`, and the rest of `y` is `fill`."""

    source: Shape
    result: Shape
    order: tuple[int, ...]
    taken: tuple[range, ...]
    #: These ascend.
    placed: tuple[range, ...]
    fill: float = 0.0

    @classmethod
    def permuting(cls, shape: Shape, order: Sequence[int]) -> Movement:
        result = tuple(shape[axis] for axis in order)
        return cls(shape, result, tuple(order), tuple(map(range, shape)), tuple(map(range, result)))

    @classmethod
    def padding(cls, shape: Shape, amounts: Sequence[tuple[int, int]], fill: float) -> Movement:
        """`amounts` go before and after each axis. A negative one crops."""
        result, taken, placed = [], [], []
        for size, (before, after) in zip(shape, amounts, strict=True):
            result.append(before + size + after)
            taken.append(range(max(0, -before), size + min(0, after)))
            placed.append(range(max(0, before), max(0, before) + len(taken[-1])))
        order = tuple(range(len(shape)))
        return cls(shape, tuple(result), order, tuple(taken), tuple(placed), fill)

    @classmethod
    def slicing(cls, shape: Shape, axis: int, run: range) -> Movement:
        """Only the positions `run` along one axis."""
        run = run if len(run) > 1 else range(run.start, run.start + 1)
        taken = tuple(run if own == axis else range(size) for own, size in enumerate(shape))
        result = tuple(map(len, taken))
        return cls(shape, result, tuple(range(len(shape))), taken, tuple(map(range, result)))

    @classmethod
    def repeating(cls, shape: Shape, result: Shape) -> Movement:
        """Broadcasts axes of size 1. Its gradient is a sum, so it has no `backward`."""
        order = tuple(range(len(shape)))
        return cls(shape, result, order, tuple(map(range, shape)), tuple(map(range, result)))

    def backward(self) -> Movement:
        """The movement of the gradient."""
        order = tuple(map(self.order.index, range(len(self.order))))
        ways = [1 if run.step > 0 else -1 for run in self.taken]
        taken = tuple(run[:: ways[axis]] for axis, run in zip(self.order, self.placed, strict=True))
        placed = tuple(run[::way] for run, way in zip(self.taken, ways, strict=True))
        return Movement(self.result, self.source, order, taken, placed)

    @property
    def is_view(self) -> bool:
        """Whether every element stays where it is in memory."""
        size = math.prod(self.source)
        return self.legs() == [Leg(size, 0, size)]

    @property
    def only_spreads(self) -> bool:
        """Whether it only puts zeros around and between the values of each channel."""
        whole = tuple(map(range, self.source))
        in_order = self.order == tuple(range(len(whole))) and self.taken == whole
        once = tuple(map(len, self.placed)) == self.source
        return in_order and once and self.fill == 0 and self.result[0] == self.source[0]

    def over_time(self, lines: Lines, kernel: Callable[[Movement], Kernel]) -> Slide | None:
        """Along time, padding and slicing are windows of one tap."""
        if (time := lines.axis_in(self.source)) is None:
            return None
        to = self.order.index(time)
        step, placed = self.taken[time].step, self.placed[to]
        if step < 0 or placed.step > 1:
            return None

        def piece(axis: Axis) -> Kernel:
            taken = range(0, axis.size, step)
            return kernel(
                self._replace(
                    source=with_axis(self.source, time, axis.size),
                    result=with_axis(self.result, to, axis.out),
                    taken=with_axis(self.taken, time, taken),
                    placed=with_axis(self.placed, to, range(axis.pad, axis.pad + len(taken))),
                )
            )

        pad = placed.start - self.taken[time].start
        axis = Axis(lines.length, self.result[to], stride=step, pad=pad)
        return Slide(axis, Lines.of(self.result, to), piece)

    def offset(self) -> int:
        return sum(run.start * self._stride(axis) for axis, run in enumerate(self.taken))

    def legs(self) -> list[Leg]:
        """As few as describe it, the innermost first."""
        legs: list[Leg] = []
        for size, axis, run in reversed(
            list(zip(self.result, self.order, self.placed, strict=True))
        ):
            stride = self.taken[axis].step * self._stride(axis)
            stride *= len(run) == len(self.taken[axis])  # or else one element is repeated
            leg = Leg(size, run.start, len(run), run.step, stride)
            if size == 1:
                continue
            if legs and legs[-1].is_full and (1, legs[-1].size * legs[-1].stride) == leg[3:]:
                inner = legs.pop()
                leg = Leg(size * inner.size, leg.first * inner.size, leg.count * inner.size)
                leg = leg._replace(stride=inner.stride)
            legs.append(leg)
        return legs or [Leg()]

    def _stride(self, axis: int) -> int:
        return math.prod(self.source[axis + 1 :])

    def in_c(self, name: str, fill: float) -> BuiltIn:
        legs = self.legs()
        if len(legs) > MOST_LEGS:
            raise ShapeError(f"it can move {MOST_LEGS} axes apart, but this takes {len(legs)}")
        rows = [leg._asdict() for leg in legs + [Leg()] * (MOST_LEGS - len(legs))]
        fields = {
            "legs": rows,
            "rank": len(legs),
            "offset": self.offset(),
            "fill": float(np.float32(fill)),
        }
        visits = 4 + min(abs(legs[0].stride), NARROW)
        return BuiltIn("moves", name, "pg_move", fields, peepholes=narrow(1, visits))


class Move(VectorMove):
    """(x)"""

    def __init__(self, movement: Movement) -> None:
        size, on_codes = math.prod(movement.result), movement.fill == 0
        super().__init__(
            [math.prod(movement.source)],
            size,
            blocks=Blocks(size, step=8),
            integer=on_codes,
            direct=on_codes,
        )
        self.movement: Movement = movement
        self.c_counterpart = movement.in_c("pg_move_values", movement.fill)
        self.vectorize(movement.legs(), movement.offset())

    def over_time(self, lines: Mapping[int, Lines]) -> Slide | None:
        return self.movement.over_time(lines[0], Move)

    def on_grids(self, operands: Sequence[Slot], target: Slot) -> Kernel | None:
        return Int8Move(self.movement, target) if operands[0].format == target.format else None


class StandardizedMove(Kernel):
    """(x, mean, std): the movement of (x - mean) / std, with a mean and deviation per channel."""

    def __init__(self, movement: Movement, channels: int, length: int) -> None:
        size, sizes = math.prod(movement.result), [math.prod(movement.source), channels, channels]
        super().__init__(sizes, size, blocks=Blocks(size, step=8))
        self.movement: Movement = movement
        self._channels, self._length = channels, length
        function = movement.in_c("pg_move_standardized", movement.fill)
        fields = {"move": function.parameters, "length": length}
        self.c_counterpart = function._replace(struct="pg_standardized_move", parameters=fields)

    def over_time(self, lines: Mapping[int, Lines]) -> Slide | None:
        channels, length, (outer, columns, inner) = self._channels, self._length, lines[0]
        spans_time = length % (columns * inner) == 0
        if not spans_time and inner % (channels * length):
            return None

        def piece(movement: Movement) -> Kernel:
            some = math.prod(movement.source) // (outer * inner)
            own = length // columns * some if spans_time else length
            return StandardizedMove(movement, channels, own)

        return self.movement.over_time(lines[0], piece)


class Int8Move(Kernel):
    """(x), which lies on the grid of `y`."""

    def __init__(self, movement: Movement, y: Slot) -> None:
        super().__init__([math.prod(movement.source)], y.size, direct=True, stored=[0])
        grid = grid_of(y)
        with np.errstate(over="ignore"):
            steps = min(abs(float(np.float32(movement.fill) / np.float32(grid.scale))), 256)
        code = grid.code_of_zero + math.copysign(math.floor(steps + 0.5), movement.fill)
        self.movement = movement
        function = movement.in_c("pg_move_codes", min(max(code, 0), 255))
        self.c_counterpart = function._replace(peepholes=None)
