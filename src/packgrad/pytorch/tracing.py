"""The `torch.fx` graph of a module, and refusals of what such a graph would not show."""

from __future__ import annotations

import copy
import functools
import operator
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import fx, nn

from packgrad.core.errors import CapabilityError
from packgrad.pytorch import weight_norm
from packgrad.pytorch.conversions import is_padding_hook
from packgrad.pytorch.matching import Counterparts
from packgrad.pytorch.modules import Standardized
from packgrad.pytorch.side_effects.generators import no_draws
from packgrad.pytorch.side_effects.writes import no_writes

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parent)
#: These only call a function, so they are traced through unless a layer claims them.
_WRAPPERS = (nn.ConstantPad1d, nn.ConstantPad2d, nn.ConstantPad3d, nn.Unflatten)
_Known = Callable[[fx.Node], Any]
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def trace(module: nn.Module, counterparts: Counterparts, known: _Known) -> fx.Graph:
    """The graph of a copy. A node's `meta` has its "place", and the "module" that it runs in.

    `known` gives the value of a node that the forward branches on or loops over.
    """
    duplicate = copy_of(module)
    tracer = _Tracer(duplicate, counterparts, known)
    held = {name: part for name, part in duplicate.named_modules() if counterparts.match(part)}
    # A closure in the copy still refers to the original.
    with (
        refusing(module),
        no_draws(duplicate),
        no_writes(dict(module.named_modules()), statistics=True),
        no_writes(held, statistics=True),
    ):
        try:
            graph = tracer.trace(_Caller(duplicate))
        except Exception as error:
            place = tracer.place(reversed(list(traceback.walk_tb(error.__traceback__))))
            raise CapabilityError(
                f"cannot import {place}: {error}. Its forward must take one tensor, and do the "
                "same operations on every input"
            ) from error
    refuse_hidden_behaviour(duplicate)  # its forward may have added hooks
    return graph


def copy_of(module: nn.Module) -> nn.Module:
    """A deep copy on the CPU, with plain weights in place of normalized ones."""
    # A weight that a hook has computed cannot be copied, and is replaced anyway.
    computed = [
        getattr(part, n) for part in module.modules() for n in weight_norm.hooked_names(part)
    ]
    try:
        duplicate = copy.deepcopy(module, {id(weight): weight.detach() for weight in computed})
    except Exception as error:
        raise CapabilityError(
            f"cannot import {_place('', module)}: it is traced on a copy, and copy.deepcopy "
            f"failed: {error}"
        ) from error
    for tensor in (*duplicate.parameters(), *duplicate.buffers()):
        if not (tensor.is_cpu or tensor.is_meta):
            tensor.data = tensor.data.cpu()
    with refusing(module):
        for part in list(duplicate.modules()):
            weight_norm.fold(part)
    return duplicate


@contextmanager
def refusing(module: nn.Module) -> Iterator[None]:
    """Names `module` in a refusal that has no place yet."""
    try:
        yield
    except CapabilityError as error:
        if str(error).startswith("cannot import"):
            raise
        raise CapabilityError(f"cannot import {_place('', module)}: {error}") from error


def _place(name: str, module: nn.Module) -> str:
    return f"{f'module {name!r}' if name else 'the module'} ({type(module).__name__})"


def _gradient_hooks(tensor: Any) -> list[Any]:
    hooks = [*(tensor._backward_hooks or {}).values()]
    hooks += (tensor._post_accumulate_grad_hooks or {}).values()
    if tensor.requires_grad and not tensor.is_inference():
        # The node that sums a gradient shows its hooks only through the handle of another.
        node = torch.autograd.graph.get_gradient_edge(tensor).node
        for register in (node.register_prehook, node.register_hook):
            with register(lambda *_: None) as handle:
                registered = handle.hooks_dict_ref() or {}
                hooks += (hook for key, hook in registered.items() if key != handle.id)
    return hooks


def refuse_hidden_behaviour(root: nn.Module) -> None:
    for kind in _HOOKS:
        if getattr(nn.modules.module, f"_global{kind}"):
            raise CapabilityError(
                f"cannot import {_place('', root)}: global{kind.replace('_', ' ')} are "
                "registered for all modules, and no layer runs them; remove them"
            )
    owners: dict[int, str] = {}
    for name, module in root.named_modules():
        refusal = f"cannot import {_place(name, module)}"
        if isinstance(module, torch.jit.ScriptModule):
            raise CapabilityError(f"{refusal}: it is TorchScript; pass the original module")
        if nn.utils.parametrize.is_parametrized(module) and not weight_norm.parametrized_names(
            module
        ):
            raise CapabilityError(f"{refusal}: it has parametrizations; remove them first")
        hooks = [hook for kind in _HOOKS for hook in getattr(module, kind).values()]
        for own_name, tensor in module.named_parameters(recurse=False, remove_duplicate=False):
            if nn.parameter.is_lazy(tensor):
                raise CapabilityError(f"{refusal}: it is lazy; run it once first")
            key = f"{name}.{own_name}".lstrip(".")
            if _gradient_hooks(tensor):
                raise CapabilityError(
                    f"{refusal}: {key} has gradient hooks, which no layer runs; remove them"
                )
            if tensor.data_ptr() and (first := owners.setdefault(tensor.data_ptr(), key)) != key:
                raise CapabilityError(
                    f"{refusal}: {key} and {first} are a shared weight; give each its own"
                )
        if len(hooks) > sum(map(is_padding_hook, hooks)) + len(weight_norm.hooked_names(module)):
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


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[fx.Proxy, Any], fx.Proxy]:
    """fx would record a plain result, and lose that other names for this tensor see the change."""
    return lambda x, other: x.tracer.create_proxy("call_function", function, (x, other), {})


class _Proxy(fx.Proxy):
    tracer: _Tracer
    __iadd__, __isub__ = _in_place(operator.iadd), _in_place(operator.isub)
    __imul__, __itruediv__ = _in_place(operator.imul), _in_place(operator.itruediv)

    @property
    def shape(self) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", getattr, (self, "shape"), {})

    def __len__(self) -> int:
        return len(self.tracer.value_of(self))


class _Tracer(fx.Tracer):
    def __init__(self, root: nn.Module, counterparts: Counterparts, known: _Known) -> None:
        super().__init__()
        self._known, self._paused = known, False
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
        return bool(self.value_of(obj))

    def iter(self, obj: Any) -> Iterator[Any]:
        return (obj[index] for index in range(len(self.value_of(obj))))

    def value_of(self, obj: fx.Proxy) -> Any:
        node, self._paused = obj.node, True  # modules and parameters act as themselves meanwhile
        try:
            return self._known(node)
        finally:
            self._paused = False

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        return attr_val if self._paused else super().getattr(attr, attr_val, parameter_proxy_cache)

    def create_node(self, kind: str, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled():
            raise CapabilityError("it uses no_grad or an autograd.Function; freeze layers instead")
        node = super().create_node(kind, *args, **kwargs)
        frames = () if kind in ("placeholder", "output") else traceback.walk_stack(None)
        node.meta.update(place=self.place(frames), module=self._running[-1])
        if kind == "get_attr":
            self._paused = True
            tensor = operator.attrgetter(str(node.target))(self.root)
            node.meta["tensor"], self._paused = tensor.clone(), False
        return node

    def call_module(
        self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        if self._paused:
            return forward(*args, **kwargs)
        self._running.append(m)  # stays there if this fails, to say where
        if m not in self._names and m.state_dict():
            raise CapabilityError("it has weights but is no submodule; make it an attribute")
        is_leaf = self.is_leaf_module(m, "") and not isinstance(m, _WRAPPERS)
        if is_leaf or self._counterparts.match(m):
            result = self.create_proxy("call_module", type(m).__name__, args, kwargs)
        else:
            result = forward(*args, **kwargs)
        self._running.pop()
        return result
