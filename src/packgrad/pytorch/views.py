"""Operations that only move or pick values. Each takes the arguments of its namesake."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError
from packgrad.layers import Pad
from packgrad.pytorch.tensors import BATCH, Tensor


def _listed(given: Sequence[Any]) -> list[Any]:
    """Sizes and axes may come one by one or as one sequence."""
    return list(given[0] if isinstance(given[0], Sequence) else given)


def _merging(source: Shape, target: Shape) -> list[nn.Module] | None:
    """The `Flatten`s that lead from one shape of a sample to another, if any do."""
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
    return None


def reshape(x: Tensor, /, *given: Any, shape: Any = None, size: Any = None) -> Tensor:
    sizes = _listed(given or shape or size)
    if sizes.count(-1) == 1:
        known = math.prod(n for n in sizes if n not in (BATCH, -1))
        sizes[sizes.index(-1)] = math.prod(x.shape) // max(1, known) if BATCH in sizes else BATCH
    batch = sizes.index(BATCH) if sizes.count(BATCH) == 1 else None
    target = tuple(n for n in sizes if n is not BATCH)
    if (
        batch is None
        or math.prod(target) != math.prod(x.shape)
        or math.prod(target[:batch]) != math.prod(x.shape[: x.batch])
    ):
        raise CapabilityError(
            f"it must keep samples of shape {x.shape} apart; make its first size x.size(0), and "
            "check input_shape"
        )
    _expect_axes(target)
    if (flattens := _merging(x.shape, target)) is None:
        return x.view(x.then("reshape", target, shape=(1, *target)), batch)
    result = x
    for module in flattens:
        result = result.through(module)
    return x.view(result, batch)


def _expect_axes(shape: Sequence[int]) -> None:
    if not shape:
        raise CapabilityError("it leaves a sample no axis; keep one of size 1")


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    x.axis(start_dim)
    if not x.batch:
        return x.view(x.through(nn.Flatten(start_dim, end_dim)))
    start, end = x.dim(start_dim), x.dim(end_dim) + 1
    x.axes(range(start, end))
    return reshape(x, *x.sizes[:start], math.prod(x.sizes[start:end]), *x.sizes[end:])


def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim = x.dim(dim)
    return reshape(x, *x.sizes[:dim], *sizes, *x.sizes[dim + 1 :])


def squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    axes = range(1, len(x.sizes)) if dim is None else x.axes(dim)
    return reshape(x, [n for d, n in enumerate(x.sizes) if n != 1 or x.axis(d) not in axes])


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    dim = range(len(x.sizes) + 1)[dim]
    return reshape(x, *x.sizes[:dim], 1, *x.sizes[dim:])


def permute(x: Tensor, /, *given: Any, dims: Any = None) -> Tensor:
    dims = [x.dim(dim) for dim in _listed(given or dims)]
    if sorted(dims) != list(range(len(x.sizes))):
        raise CapabilityError(f"{tuple(dims)} is no order for the axes of {x.sizes}")
    order = [0, *(x.axis(dim) for dim in dims if dim != x.batch)]
    shape = [x.value.shape[axis] for axis in order[1:]]
    moved = x if order == sorted(order) else x.then("transpose", shape, order=order)
    return x.view(moved, dims.index(x.batch))


def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    dims = list(range(len(x.sizes)))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return permute(x, dims)


def sliced(x: Tensor, dim: int, part: slice) -> Tensor:
    if part == slice(None):
        return x.view(x)
    axis, shape = x.axis(dim), list(x.shape)
    taken = range(shape[axis - 1])[part]
    if not taken or taken.step < 0:
        raise CapabilityError(f"it takes nothing from axis {dim} of shape {x.sizes}")
    if len(taken) == shape[axis - 1]:
        return x.view(x)
    shape[axis - 1] = len(taken)
    bounds = {"start": taken.start, "stop": taken.stop, "step": taken.step}
    return x.view(x.then("slice", shape, axis=axis, **bounds))


def select(x: Tensor, dim: int, index: int) -> Tensor:
    axis, shape = x.axis(dim), list(x.shape)
    size = shape.pop(axis - 1)
    _expect_axes(shape)
    if not -size <= index < size:
        raise CapabilityError(f"axis {dim} of shape {x.sizes} has no index {index}")
    result = x.then("select", shape, axis=axis, index=index % size)
    return x.view(result, x.batch - (x.dim(dim) < x.batch))


def getitem(x: Tensor, index: Any) -> Tensor:
    parts = list(index) if isinstance(index, tuple) else [index]
    if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        raise CapabilityError("only integers, slices, None and ... can index a tensor")
    dim, result = 0, x.view(x)
    for place, part in enumerate(parts):
        if part is ...:
            dim = len(result.sizes) - sum(later is not None for later in parts[place + 1 :])
        elif isinstance(part, int):
            result = select(result, dim, part)
        else:
            result = unsqueeze(result, dim) if part is None else sliced(result, dim, part)
            dim += 1
    return result


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    start = range(x.value.shape[x.axis(dim)])[start]
    return sliced(x, dim, slice(start, start + length))


def split(x: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    total, sizes = x.value.shape[x.axis(dim)], split_size_or_sections
    if isinstance(sizes, int):
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)]
    return tuple(narrow(x, dim, sum(sizes[:i]), size) for i, size in enumerate(sizes))


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split(x, -(-x.value.shape[x.axis(dim)] // max(1, chunks)), dim)


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(x, dim, index) for index in range(x.value.shape[x.axis(dim)]))


def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    if mode != "constant":
        raise CapabilityError(f"only constant padding is supported, not mode={mode!r}")
    amounts = [0] * (2 * len(x.shape))
    for pair in range(len(pad) // 2):
        if any(own := pad[2 * pair : 2 * pair + 2]):
            place = 2 * (len(x.shape) - x.axis(-1 - pair))
            amounts[place : place + 2] = own
    while amounts[-2:] == [0, 0]:
        del amounts[-2:]
    return x.through(Pad(amounts, value or 0.0)) if amounts else x.copy()


def to(x: Tensor, /, *targets: Any, **named: Any) -> Tensor:
    """Every tensor is float32 already, and has no device."""
    for target in (*targets, *named.values()):
        if isinstance(target, torch.Tensor):
            target = target.dtype
        if isinstance(target, torch.dtype) and target != torch.float32:
            raise CapabilityError(f"layers compute in float32, not {target}")
    return x.copy() if named.get("copy") else x


@dataclass
class Expanded:
    """A tensor that is repeated to fill `sizes`. Only a sum or a product can take it."""

    source: Tensor
    sizes: Shape


def expand(x: Tensor, /, *given: Any, size: Any = None) -> Tensor | Expanded:
    wanted = _listed(given or size)
    sizes = tuple(old if new == -1 else new for old, new in zip(x.sizes, wanted, strict=True))
    return x.view(x) if sizes == x.sizes else Expanded(x, sizes)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (chunk, expand, flatten, getitem, narrow, pad, permute, reshape)},
    **{f.__name__: f for f in (select, split, squeeze, to, transpose, unbind, unflatten)},
    "clone": lambda x, memory_format=None: x.copy(),
    "contiguous": lambda x, memory_format=None: x.view(x),
    "expand_as": lambda x, other: expand(x, other.sizes),
    "float": to,
    "reshape_as": lambda x, other: reshape(x, other.sizes),
    "split_with_sizes": split,
    "swapaxes": transpose,
    "type_as": to,
    "unsqueeze": unsqueeze,
    "view": reshape,
    "view_as": lambda x, other: reshape(x, other.sizes),
}
