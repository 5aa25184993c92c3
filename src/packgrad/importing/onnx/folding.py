"""ONNX's operators on constants, which covers the arithmetic on shapes.

A function takes a node's inputs in order and its attributes by name. An attribute that a later
opset made an input is one parameter. A result that can outgrow the inputs is a view, or is checked
before it is computed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import Shape
from packgrad.core.errors import ShapeError
from packgrad.importing.graph import UnsupportedError
from packgrad.importing.onnx.file import dtype_of
from packgrad.support.limits import check_limit

Array = NDArray[Any]


def integers(setting: Any) -> list[int]:
    """An attribute, or an input that must be constant. One that is left out has none."""
    if not isinstance(setting, list | np.ndarray | None):
        raise UnsupportedError("with weights or settings that are computed")
    array = np.asarray([] if setting is None else setting)
    check_limit("operands of one operator", array.size)
    return [int(number) for number in array.ravel()]


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"a tensor of {rank} axes has no axis {axis}")
    return axis % rank


def slices(shape: Shape, starts: Any, ends: Any, axes: Any, steps: Any) -> dict[int, slice]:
    """By axis."""
    starts, found = integers(starts), {}
    axes, steps = integers(axes) or range(len(starts)), integers(steps) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, integers(ends), steps, strict=True):
        axis = axis_in(len(shape), axis)
        found[axis] = slice(max(start, -shape[axis]), end, step)
    return found


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    sizes = integers(shape)
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(sizes)])


def _flatten(x: Array, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Array, axes: Any = None) -> Array:
    return x.squeeze(tuple(integers(axes)) or None)


def _unsqueeze(x: Array, axes: Any) -> Array:
    return np.expand_dims(x, integers(axes))


def _constant(
    value: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Array:
    whole = [np.array(v, np.int64) for v in (value_int, value_ints) if v is not None]
    real = [np.array(v, np.float32) for v in (value_float, value_floats) if v is not None]
    return np.asarray([*whole, *real][0] if value is None else value)


def _filled(shape: Array, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), integers(shape))


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))


def _elementwise(function: Callable[..., Array], *operands: Array) -> Array:
    check_limit("values in constants", np.broadcast(*operands).size)
    return function(*operands)


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _gather(x: Array, indices: Array, axis: int = 0) -> Array:
    check_limit("values in constants", x.size // x.shape[axis] * indices.size)
    return np.take(x, indices, axis)


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    cuts = slices(x.shape, starts, ends, axes, steps)
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


def _reduce(
    function: Callable[..., Array],
    x: Array,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    along = tuple(integers(axes)) or (() if noop_with_empty_axes else None)
    return np.asarray(function(x, axis=along, keepdims=bool(keepdims)), x.dtype)


def _length(x: Array, **how: Any) -> Array:
    return np.asarray(np.sqrt(np.sum(x * x, **how)))


#: These keep the elements in order, so they also say what shape a computed tensor gets.
RESHAPES: dict[str, Callable[..., Array]] = {
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}
FOLDS: dict[str, Callable[..., Array]] = {
    **RESHAPES,
    "Add": partial(_elementwise, np.add),
    "Cast": lambda x, to, saturate=1, round_mode="up": x.astype(dtype_of(to)),
    "Concat": lambda *parts, axis=1: np.concatenate(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Div": partial(_elementwise, _divide),
    "Equal": partial(_elementwise, np.equal),
    "Expand": _expand,
    "Gather": _gather,
    "Mul": partial(_elementwise, np.multiply),
    "Neg": lambda x: -x,
    "ReduceL2": partial(_reduce, _length),
    "ReduceProd": partial(_reduce, np.prod),
    "Slice": _slice,
    "Sqrt": lambda x: np.sqrt(x),
    "Sub": partial(_elementwise, np.subtract),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Where": partial(_elementwise, np.where),
}
