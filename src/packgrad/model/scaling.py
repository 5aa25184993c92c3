"""A mean and a standard deviation for the values of a sample, and the axis that they lie along."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import checks
from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, NonFiniteError, ShapeError


@dataclass(frozen=True)
class Constant:
    """An array of float32 that cannot change, and that compares by its values."""

    shape: Shape
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, values: NDArray[Any]) -> Constant:
        return cls(values.shape, checks.as_float32(values).tobytes())

    def numpy(self) -> NDArray[np.float32]:
        return np.frombuffer(self.content, np.float32).reshape(self.shape).copy()


#: The mean and the std, or nothing. Their axes are the first ones of a sample: shape (9,) lies
#: along its first axis, and (1, 9) along its second. They may also have a sample's whole shape.
Scaling = tuple[Constant, ...]
Statistics = tuple[NDArray[np.float32], NDArray[np.float32]]


def scaling_of(
    mean: ArrayLike | None, std: ArrayLike | None, shape: Shape, axes: Sequence[int]
) -> Scaling:
    """A vector lies along the first of `axes` that it fits, and a number along the very first."""
    if mean is None and std is None:
        return ()
    given = [_placed("mean", mean, shape, axes), _placed("std", std, shape, axes)]
    sizes = np.broadcast_shapes(*(values.shape for values in given))
    along = [axis for axis, size in enumerate(sizes) if size > 1] or [axes[0]]
    sizes = shape if len(along) > 1 else _along(shape, along[0])
    kept = max((axis for axis, size in enumerate(sizes) if size > 1), default=0) + 1
    arrays = (np.broadcast_to(values, sizes).reshape(sizes[:kept]) for values in given)
    return checked(tuple(map(Constant.of, arrays)))


def checked(scaling: Scaling) -> Scaling:
    for name, values in zip(("mean", "std"), scaling, strict=True):
        if not np.isfinite(values.numpy()).all():
            raise NonFiniteError(f"{name} must be finite, but got a NaN or an infinity")
    if (flat := scaling[1].numpy() < np.finfo(np.float32).tiny).any():
        raise ArgumentError(
            f"std must be positive, but channel {flat.argmax()} has "
            f"{scaling[1].numpy().flat[flat.argmax()]}; use 1 for a constant channel"
        )
    return scaling


def _along(shape: Shape, axis: int) -> Shape:
    return tuple(size if own == axis else 1 for own, size in enumerate(shape))


def _placed(name: str, values: ArrayLike | None, shape: Shape, axes: Sequence[int]) -> NDArray[Any]:
    """With as many axes as a sample."""
    array = checks.real_array(name, values)
    if array.size == 1:
        return array.reshape((1,) * len(shape))
    sizes = array.shape[-len(shape) :]
    has_all_axes = len(sizes) == len(shape) and math.prod(sizes) == array.size
    if has_all_axes and all(own in (1, size) for own, size in zip(sizes, shape, strict=True)):
        return array.reshape(sizes)
    for axis in axes:
        if np.squeeze(array).shape == (shape[axis],):
            return array.reshape(_along(shape, axis))
    raise ShapeError(
        f"{name} needs one value for each of {shape[axes[0]]} channels, but has shape "
        f"{array.shape}; the channels are axis {axes[0]} of {shape}"
    )


def axis_of(scaling: Scaling) -> int | None:
    """The one axis along which it has several values, if there is one."""
    sizes = scaling[0].shape if scaling else (1,)
    return len(sizes) - 1 if 1 < sizes[-1] == math.prod(sizes) else None


def fits(scaling: Scaling, shape: Shape) -> bool:
    """Whether it can serve samples of this shape."""
    sizes = scaling[0].shape
    if sizes == (1,):
        return 1 in shape
    if axis_of(scaling) is not None:
        return shape[len(sizes) - 1 : len(sizes)] == sizes[-1:]
    return sizes == shape[: len(sizes)]


def spread(scaling: Scaling, shape: Shape) -> Statistics:
    """The mean and the std, to broadcast against samples of `shape`. Without any, 0 and 1."""
    mean, std = [t.numpy() for t in scaling] or [np.zeros(1, np.float32), np.ones(1, np.float32)]
    sizes = mean.shape + (1,) * (len(shape) - mean.ndim)
    return mean.reshape(sizes), std.reshape(sizes)


def as_arguments(scaling: Scaling, shape: Shape, axes: Sequence[int]) -> Statistics:
    """What `scaling_of` makes this scaling of: vectors, unless those would mean another axis."""
    mean, std = spread(scaling, shape)
    fitting = next((axis for axis in axes if shape[axis] == mean.size), -1)
    return (
        (mean.ravel(), std.ravel())
        if mean.size == 1 or axis_of(scaling) == fitting
        else (mean, std)
    )
