"""Checks on arguments, made at the boundary so that kernels need none."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError, BudgetError, CapabilityError, ShapeError

Shape = tuple[int, ...]

# Noise is indexed by 32 bits, and products of two sizes must not overflow 64.
MAX_ELEMENTS = 2**31 - 1
MAX_AXES = 16
ALIGNMENT = 64


def whole_number(name: str, value: object, least: int = 1, most: int = MAX_ELEMENTS) -> int:
    """`value` as an int, if it is one from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentError(f"{name} must be an integer, but got {value!r}")
    if not least <= value <= most:
        raise ArgumentError(f"{name} must be from {least} to {most:,}, but got {value}")
    return int(value)


def seed_number(value: object, name: str = "seed") -> int:
    """`value` as an unsigned 64-bit integer."""
    return whole_number(name, value, 0, 2**64 - 1)


def real_number(name: str, value: object, least: float = 0.0, most: float = 3e38) -> float:
    """`value` as a float, if it is a number from `least` to `most`."""
    if isinstance(value, np.floating):  # which would compare in its own precision
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise ArgumentError(f"{name} must be a number, but got {value!r}")
    if not least <= value <= most:  # type: ignore[operator]
        raise ArgumentError(f"{name} must be from {least:g} to {most:g}, but got {value}")
    return float(value)


def flag(name: str, value: object) -> bool:
    """`value` as a bool. Text is refused, since "false" would count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{name} must be True or False, but got {value!r}")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise CapabilityError(f"unknown {name} {value!r}; use one of {', '.join(choices)}")
    return value


def checked_shape(name: str, value: object) -> Shape:
    """An integer or a sequence of them as a shape that has elements and can be stored."""
    given = value.tolist() if isinstance(value, np.ndarray) else value
    axes: tuple[Any, ...] = tuple(given) if isinstance(given, tuple | list | range) else (given,)
    if len(axes) > MAX_AXES or not all(
        isinstance(axis, int | np.integer) and not isinstance(axis, bool) and axis > 0
        for axis in axes
    ):
        raise ShapeError(f"{name} must be up to {MAX_AXES} positive integers, but got {value!r}")
    shape = tuple(int(axis) for axis in axes)
    if math.prod(shape) > MAX_ELEMENTS:
        raise BudgetError(
            f"{name} {shape} has {math.prod(shape):,} elements, but a tensor can hold at most "
            f"{MAX_ELEMENTS:,}; use smaller sizes"
        )
    return shape


def real_array(name: str, value: object) -> NDArray[Any]:
    """`value` as an array of real numbers, without a copy if it is one already."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ShapeError(
            f"{name} cannot be read as a rectangular array of numbers: {error}"
        ) from error
    if array.dtype.kind not in "fiub":
        raise ArgumentError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    return array


def as_float32(array: NDArray[Any]) -> NDArray[np.float32]:
    """`array` as kernels read it. A value past float32's range becomes infinite."""
    if array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):
        return array.astype(np.float32, order="C")


def allocate(nbytes: int, purpose: str = "a tensor") -> NDArray[np.uint8]:
    """Zeroed bytes that start on a vector's boundary."""
    try:
        block = np.zeros(nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError) as error:
        raise BudgetError(
            f"cannot allocate {nbytes:,} bytes for {purpose}; use smaller sizes"
        ) from error
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes]
