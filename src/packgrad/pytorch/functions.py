"""PyTorch's functions and tensor methods, as the modules that do the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError


class _Batch:
    def __repr__(self) -> str:
        return "batch"


#: The size of axis 0, which is not known.
BATCH: Any = _Batch()


def _max_pool(
    module: Callable[..., nn.Module],
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> nn.Module:
    return module(kernel_size, stride or None, padding, dilation, return_indices, ceil_mode)


def _avg_pool(
    module: Callable[..., nn.Module], kernel_size: Any, stride: Any = None, *rest: Any, **named: Any
) -> nn.Module:
    return module(kernel_size, stride or None, *rest, **named)


def _softmax(dim: int | None = None, dtype: Any = None, _stacklevel: int = 0) -> nn.Module:
    if dtype is not None:
        raise CapabilityError(f"dtype={dtype} is not supported")
    return nn.Softmax(dim)


def _dropout(p: float = 0.5, training: bool = True, inplace: bool = False) -> nn.Module:
    return nn.Dropout(p, inplace).train(training)


#: By name, what makes the module from a function's arguments after the first.
MODULES: dict[str, Callable[..., nn.Module]] = {
    "adaptive_avg_pool1d": nn.AdaptiveAvgPool1d,
    "adaptive_avg_pool2d": nn.AdaptiveAvgPool2d,
    "avg_pool1d": partial(_avg_pool, nn.AvgPool1d),
    "avg_pool2d": partial(_avg_pool, nn.AvgPool2d),
    "dropout": _dropout,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "hardswish": nn.Hardswish,
    "leaky_relu": nn.LeakyReLU,
    "max_pool1d": partial(_max_pool, nn.MaxPool1d),
    "max_pool2d": partial(_max_pool, nn.MaxPool2d),
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "sigmoid": nn.Sigmoid,
    "silu": nn.SiLU,
    "softmax": _softmax,
    "tanh": nn.Tanh,
}


def _axes(shape: Shape, dim: int | Sequence[int]) -> set[int]:
    """Axes of a batch, as axes of one sample."""
    dims = dim if isinstance(dim, Sequence) else [dim]
    axes = {d - 1 if d >= 0 else d + len(shape) for d in dims}
    if not axes or not axes <= set(range(len(shape))):
        raise CapabilityError(
            f"axis 0 counts the samples, so its axes must lie from 1 to {len(shape)}, not {dim}"
        )
    return axes


def _merging(source: Shape, target: Shape) -> list[nn.Module]:
    """The `Flatten`s that lead from one shape of a sample to another."""
    modules: list[nn.Module] = []
    rest = list(source)
    for axis, size in enumerate(target, 1):
        count = len(rest) if axis == len(target) else 1
        while count < len(rest) and math.prod(rest[:count]) < size:
            count += 1
        if not rest or math.prod(rest[:count]) != size:
            break
        if count > 1:
            modules.append(nn.Flatten(axis, axis + count - 1))
        del rest[:count]
        if axis == len(target):
            return modules
    raise CapabilityError(
        f"it turns samples of shape {source} into {target}, but layers can only merge neighbouring "
        "axes; reshape outside the module"
    )


def _reshape(source: Shape, /, *sizes: Any, shape: Any = None, size: Any = None) -> list[nn.Module]:
    given = sizes or shape or size
    first, *rest = given[0] if isinstance(given[0], Sequence) else given
    if BATCH not in rest:
        if first is BATCH and rest.count(-1) == 1:
            rest[rest.index(-1)] = math.prod(source) // max(1, -math.prod(rest))
        if first in (BATCH, -1) and math.prod(rest) == math.prod(source):
            return _merging(source, tuple(rest))
    raise CapabilityError(
        f"it must keep samples of shape {source} apart; make its first size x.size(0), and check "
        "input_shape"
    )


def _flatten(shape: Shape, start_dim: int = 0, end_dim: int = -1) -> list[nn.Module]:
    _axes(shape, start_dim)
    return [nn.Flatten(start_dim, end_dim)]


def _squeeze(shape: Shape, dim: int | Sequence[int] | None = None) -> list[nn.Module]:
    axes = range(len(shape)) if dim is None else _axes(shape, dim)
    return _merging(shape, tuple(n for i, n in enumerate(shape) if n > 1 or i not in axes))


def mean(shape: Shape, dim: int | Sequence[int] = (), keepdim: bool = False) -> list[nn.Module]:
    axes = _axes(shape, dim)
    if 0 in axes or len(shape) > 3:
        raise CapabilityError("only a mean over the one or two axes after the channels is a pool")
    pooled = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    pool = (nn.AdaptiveAvgPool1d if len(shape) == 2 else nn.AdaptiveAvgPool2d)(pooled[1:])
    kept = tuple(size for axis, size in enumerate(pooled) if keepdim or axis not in axes)
    return [pool, *_merging(pooled, kept)]


#: Operations whose result may share its input's memory. They get the shape of a sample first.
VIEWS: dict[str, Callable[..., list[nn.Module]]] = {
    "contiguous": lambda shape: [],
    "flatten": _flatten,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "view": _reshape,
}
