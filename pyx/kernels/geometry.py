"""The geometry of sliding windows. Kernels know two axes; a 1-D layer has a height of 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from packgrad.core.errors import ShapeError
from packgrad.core.sliding import Axis as Axis

if TYPE_CHECKING:
    from packgrad.core.kernels.moves import Movement


def slide(size: int, kernel: int, stride: int, dilation: int, padding: int | str) -> Axis:
    """The windows over `size` positions. "same" gives `ceil(size / stride)` of them."""
    axis = Axis(size, 0, kernel, stride, dilation)
    if padding == "same":
        out = -(-size // stride)
        return axis._replace(out=out, pad=max(0, axis.span + (out - 1) * stride - size) // 2)
    pad = 0 if isinstance(padding, str) else padding
    if size + 2 * pad < axis.span:
        raise ShapeError(
            f"its window spans {axis.span} positions, but the input has only {size + 2 * pad} "
            "with padding; use a smaller kernel, more padding or a longer input"
        )
    return axis._replace(out=(size + 2 * pad - axis.span) // stride + 1, pad=pad)


def unpadded(padding: Movement, channels: int, axes: Sequence[Axis]) -> list[Axis] | None:
    """The same windows over the source of `padding`, if it only puts zeros around each channel."""
    if padding.result != (channels, *(axis.size for axis in axes)) or not padding.only_spreads:
        return None
    if any(run.step > 1 for run in padding.placed):
        return None
    sides = zip(axes, padding.placed[1:], strict=True)
    return [axis._replace(size=len(run), pad=axis.pad + run.start) for axis, run in sides]


def sliced(gradient: Movement, channels: int, axes: Sequence[Axis]) -> list[Axis] | None:
    """Only the windows that a slice of the output keeps, from the movement of its `gradient`.

    The first of them must not begin inside the input, since `pad` cannot be negative.
    """
    if gradient.result != (channels, *(axis.out for axis in axes)) or not gradient.only_spreads:
        return None
    kept = [
        axis._replace(
            out=len(run), stride=axis.stride * run.step, pad=axis.pad - run.start * axis.stride
        )
        for axis, run in zip(axes, gradient.placed[1:], strict=True)
    ]
    return kept if all(axis.pad >= 0 for axis in kept) else None


def two_axes(axes: Sequence[Axis]) -> tuple[Axis, Axis]:
    """Height and width, with as much as possible in the width, along which kernels vectorize."""
    height, width = (Axis(), *axes)[-2:]
    if height.is_pointwise and width.is_pointwise:
        return Axis(), Axis(height.size * width.size, height.size * width.size)
    return (width, height) if width == Axis() else (height, width)
