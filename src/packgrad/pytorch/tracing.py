"""The `torch.fx` graph of a module, and refusals of what such a graph would not show."""

from __future__ import annotations

import copy
import functools
import operator
import random
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import fx, nn

from packgrad.core.errors import CapabilityError
from packgrad.pytorch.conversions import is_padding_hook
from packgrad.pytorch.matching import Counterparts
from packgrad.pytorch.modules import Standardized

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parent)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def trace(module: nn.Module, counterparts: Counterparts) -> fx.Graph:
    """The graph of a copy. A node's `meta` has its "place", and the "module" that it runs in."""
    _refuse_hidden_behaviour(module)
    try:
        duplicate = copy.deepcopy(module)
    except Exception as error:
        raise CapabilityError(
            f"cannot import {_place('', module)}: it is traced on a copy, and copy.deepcopy "
            f"failed: {error}"
        ) from error
    tracer = _Tracer(duplicate, counterparts)
    states = torch.get_rng_state(), random.getstate()
    try:
        with torch.inference_mode(False), torch.enable_grad():
            graph = tracer.trace(_Caller(duplicate))
        drew = not torch.equal(states[0], torch.get_rng_state()) or states[1] != random.getstate()
    except Exception as error:
        place = tracer.place(reversed(list(traceback.walk_tb(error.__traceback__))))
        raise CapabilityError(
            f"cannot import {place}: {error}. Its forward must take one tensor, and do the same "
            "operations on every input"
        ) from error
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
    if drew:
        raise CapabilityError(
            f"cannot import {_place('', module)}: its forward draws random numbers; use "
            "nn.Dropout, or call eval() if only training draws them"
        )
    return graph


def _place(name: str, module: nn.Module) -> str:
    return f"{f'module {name!r}' if name else 'the module'} ({type(module).__name__})"


def _refuse_hidden_behaviour(root: nn.Module) -> None:
    owners: dict[int, str] = {}
    for name, module in root.named_modules():
        refusal = f"cannot import {_place(name, module)}"
        if isinstance(module, torch.jit.ScriptModule):
            raise CapabilityError(f"{refusal}: it is TorchScript; pass the original module")
        if nn.utils.parametrize.is_parametrized(module):
            raise CapabilityError(f"{refusal}: it has parametrizations; remove them first")
        hooks = [hook for kind in _HOOKS for hook in getattr(module, kind).values()]
        for own_name, tensor in module.named_parameters(recurse=False, remove_duplicate=False):
            if nn.parameter.is_lazy(tensor):
                raise CapabilityError(f"{refusal}: it is lazy; run it once first")
            hooks += (tensor._backward_hooks or {}).values()
            key = f"{name}.{own_name}".lstrip(".")
            if tensor.data_ptr() and (first := owners.setdefault(tensor.data_ptr(), key)) != key:
                raise CapabilityError(
                    f"{refusal}: {key} and {first} are a shared weight; give each its own"
                )
        if not all(map(is_padding_hook, hooks)):
            raise CapabilityError(f"{refusal}: it has hooks, which no layer runs; remove them")


class _Caller(nn.Module):
    """Calls a module as a user would, so that it can be a leaf and keeps its default arguments."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Any) -> Any:
        if type(self.module) is Standardized:  # its scaling becomes the model's
            return functools.reduce(lambda y, child: child(y), self.module, x)
        return self.module(x)


class _Proxy(fx.Proxy):
    def __iadd__(self, other: Any) -> fx.Proxy:
        # fx would record a plain sum, and lose that other names for this tensor see the change.
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})


class _Tracer(fx.Tracer):
    def __init__(self, root: nn.Module, counterparts: Counterparts) -> None:
        super().__init__()
        self._counterparts = counterparts
        self._names = {module: name for name, module in root.named_modules()}
        self._running = [root]

    def place(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        """The running module, and the innermost line of the user's forward among `frames`."""
        module = self._running[-1]
        place = _place(self._names.get(module, "unregistered"), module)
        for frame, line in frames:
            file = Path(frame.f_code.co_filename)
            if frame.f_code is _Caller.forward.__code__:
                break
            if not any(map(file.is_relative_to, _LIBRARIES)):
                return f"{place} at {file.name}:{line}"
        return place

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def to_bool(self, obj: fx.Proxy) -> bool:
        raise CapabilityError("its control flow depends on its input")

    def create_node(self, kind: str, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled():
            raise CapabilityError("it uses no_grad or an autograd.Function; freeze layers instead")
        node = super().create_node(kind, *args, **kwargs)
        frames = () if kind in ("placeholder", "output") else traceback.walk_stack(None)
        node.meta.update(place=self.place(frames), module=self._running[-1])
        return node

    def call_module(
        self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        self._running.append(m)  # stays there if this fails, to say where
        if m not in self._names and m.state_dict():
            raise CapabilityError("it has weights but is no submodule; make it an attribute")
        is_leaf = self._counterparts.match(m) or self.is_leaf_module(m, "")
        if is_leaf:
            result = self.create_proxy("call_module", type(m).__name__, args, kwargs)
        else:
            result = forward(*args, **kwargs)
        self._running.pop()
        return result
