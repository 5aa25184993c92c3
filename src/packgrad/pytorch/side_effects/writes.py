"""Refuses a forward that writes to weights, even if it leaves their present values alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx, nn

from packgrad.core.errors import CapabilityError

_OPERATORS = {f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "idiv", "ipow")}


def _changing(name: str) -> CapabilityError:
    return CapabilityError(
        f"its forward changes {name!r}, which no layer does; change it outside forward"
    )


def _address(value: Any) -> int:
    dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return int(value.untyped_storage().data_ptr()) if dense else 0


class _Watch(torch.overrides.TorchFunctionMode):
    """Stops an in-place operation on these tensors or their views before it runs."""

    def __init__(self, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
        self._names = {_address(tensor): name for name, tensor in tensors if _address(tensor)}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
        targets = [kwargs.get("out")]
        if in_place or name in _OPERATORS or kwargs.get("inplace"):
            targets.append(args[:1] or list(kwargs.values())[:1])
        fx.node.map_aggregate(targets, self._check)
        return func(*args, **kwargs)

    def _check(self, target: Any) -> None:
        if name := self._names.get(_address(target)):
            raise _changing(name)


@contextmanager
def no_writes(modules: Mapping[str, nn.Module], statistics: bool) -> Iterator[None]:
    """Guards the parameters of `modules`, and their buffers too with `statistics`."""

    def tensors() -> dict[str, torch.Tensor]:
        return {
            name: tensor
            for prefix, module in modules.items()
            for name, tensor in (
                *module.named_parameters(prefix, recurse=False),
                *(module.named_buffers(prefix, recurse=False) if statistics else ()),
            )
            if _address(tensor)
        }

    before = {name: (t, t.data, t.detach().clone()) for name, t in tensors().items()}
    try:
        with _Watch(tensors().items()):
            yield
    finally:
        # Assignments and writes through NumPy are no operations of PyTorch's.
        after, changed = tensors(), []
        for name, (tensor, data, values) in before.items():
            kept = bool(torch.isclose(data, values, 0, 0, equal_nan=True).all())
            if not kept or after.get(name) is not tensor or _address(tensor) != _address(data):
                tensor.data = data.copy_(values)
                changed.append(name)
    if changed:
        raise _changing(changed[0])
