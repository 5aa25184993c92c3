"""What the built-in layers share: capabilities, initial values and checks on arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.checks import Shape, one_of, whole_number
from packgrad.core.errors import ArgumentError, CapabilityError, ShapeError
from packgrad.registry import Capabilities, Parameter

Sizes = int | Sequence[int]

ALL_ARITHMETICS = Capabilities(arithmetic={"float32", "sym_int32", "int8"})
PACKED_GRADIENTS = Capabilities(ALL_ARITHMETICS.arithmetic, {"float32", "sym", "asym"})


def _uniform(bound: float, rng: np.random.Generator, shape: Shape) -> NDArray[np.float32]:
    values = rng.random(shape, np.float32)
    values -= 0.5
    values *= 2 * bound
    return values


def _constant(value: ArrayLike, rng: np.random.Generator, shape: Shape) -> NDArray[np.float32]:
    return np.full(shape, value, np.float32)


def uniform(shape: Sizes, fan_in: int) -> Parameter:
    """A parameter that starts uniform within 1 / sqrt(fan_in)."""
    return Parameter(shape, partial(_uniform, 1 / math.sqrt(fan_in)))


def constant(shape: Sizes, value: ArrayLike, statistic: bool = False) -> Parameter:
    return Parameter(shape, partial(_constant, value), statistic=statistic)


def present(*parameters: Parameter | None) -> list[Parameter]:
    return [parameter for parameter in parameters if parameter is not None]


def per_axis(name: str, value: Sizes, dims: int, least: int = 1) -> Shape:
    """One number, or one for each of `dims` axes, as a tuple."""
    values = tuple(value) if isinstance(value, list | tuple) else (value,) * dims
    if len(values) != dims:
        raise ArgumentError(f"{name} must be an integer or {dims} of them, but got {value!r}")
    return tuple(whole_number(name, one, least) for one in values)


def padding_per_axis(padding: Sizes | str, dims: int) -> Shape | str:
    if isinstance(padding, str):
        return one_of("padding", padding, ("same", "valid"))
    return per_axis("padding", padding, dims, least=0)


def only(name: str, value: object, supported: object) -> None:
    """Refuses any but the supported value of an argument that PyTorch has."""
    if value != supported:
        raise CapabilityError(f"only {name}={supported!r} is supported, but got {value!r}")


def expect_channels(shape: Shape, dims: int, channels: int | None = None) -> None:
    """Refuses a sample that is not [channels, length] or [channels, height, width]."""
    if len(shape) != dims + 1 or channels not in (None, shape[0]):
        extent = "length" if dims == 1 else "height, width"
        raise ShapeError(f"it takes ({channels or 'channels'}, {extent})")


def reshaped_axis(shape: Shape, result: Shape, axis: int) -> int | None:
    """The axis of `result` that runs over the same elements as this one of `shape`."""
    for own, size in enumerate(result):
        if size == shape[axis] and (
            size == 1 or math.prod(result[:own]) == math.prod(shape[:axis])
        ):
            return own
    return None


def axis_of(dim: int, shape: Shape) -> int:
    """The axis of one sample that `dim` names, which counts the samples' axis as PyTorch does."""
    if not 0 < abs(dim) <= len(shape):
        raise ShapeError(f"dim={dim} is no axis of a sample; axis 0 counts the samples")
    return dim - 1 if dim > 0 else dim + len(shape)
