"""From a traced graph to a chain of layers.

Each tensor is described by the steps that lead to it from the input. A sum keeps the steps that its
operands have in common, and what remains of them becomes the branches of a `Residual`.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

from torch import fx, nn

from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, CapabilityError, PackgradError
from packgrad.layers import Residual
from packgrad.pytorch import functions, modules
from packgrad.pytorch.matching import Counterparts
from packgrad.registry import Layer
from packgrad.registry.layer import shapes_through, walk

_SIZE_ARITHMETIC = {"add", "iadd", "sub", "mul", "floordiv", "neg", "getitem"}
_CHANNEL_DROPOUTS = (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


@dataclass(eq=False)
class _Tensor:
    """A tensor of the module's forward. As in PyTorch, in-place operations change it."""

    layers: tuple[Layer, ...]
    shape: Shape
    #: All tensors that may share its memory.
    views: list[_Tensor] = field(default_factory=list)
    overwritten: bool = False

    def __post_init__(self) -> None:
        self.views.append(self)

    def become(self, result: _Tensor) -> _Tensor:
        for view in self.views:
            view.overwritten = view is not self
        self.layers, self.shape = result.layers, result.shape
        return self


def translate(graph: fx.Graph, shape: Shape, counterparts: Counterparts) -> tuple[Layer, ...]:
    """The layers that compute `graph` for samples of `shape`."""
    translator = _Translator(shape, counterparts)
    values: dict[fx.Node, Any] = {}
    for node in graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        try:
            values[node] = translator.run(node, args, dict(kwargs))
        except (PackgradError, TypeError, IndexError, ValueError) as error:
            kept = isinstance(error, PackgradError) and not isinstance(error, ArgumentError)
            what = f"`{_name(node)}` in " if node.op in ("call_function", "call_method") else ""
            message = f"cannot import {what}{node.meta['place']}: {error}"
            raise (type(error) if kept else CapabilityError)(message) from error
    return tuple(values[node].layers)


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _tensors(arguments: Any) -> list[_Tensor]:
    found: list[Any] = []
    fx.node.map_aggregate(arguments, found.append)
    return [value for value in found if isinstance(value, _Tensor)]


class _Translator:
    def __init__(self, shape: Shape, counterparts: Counterparts) -> None:
        self._input = _Tensor((), shape)
        self._counterparts = counterparts
        self._used: set[nn.Module] = set()

    def run(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The value of a node: a tensor, or a size."""
        if node.op == "placeholder":
            return self._input
        if node.op == "get_attr":
            user = next(iter(node.users), node)
            raise CapabilityError(
                f"`{_name(user)}` uses the tensor {_name(node).removeprefix('module.')!r} "
                "directly; only a layer's counterpart, such as an unchanged nn.Linear, can hold one"
            )
        if node.op == "output" and not isinstance(args[0], _Tensor):
            raise CapabilityError("it must return one tensor, not several outputs or none")
        name, module, tensors = _name(node), node.meta["module"], _tensors((args, kwargs))
        if node.op == "call_function":
            home = str(getattr(node.target, "__module__", "")).partition(".")[0]
            if home not in ("torch", "_operator", "builtins"):
                raise CapabilityError("no layer computes this function")
        if not tensors and name in _SIZE_ARITHMETIC:
            return getattr(operator, name)(*args)
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        if name in ("size", "dim", "getattr") and tensors:
            return _measure(name, *args, **kwargs)
        if any(tensor.overwritten for tensor in tensors):
            raise CapabilityError(
                "its input was changed in place through a view; make that operation out of place"
            )
        if node.op == "output":
            return args[0]
        if node.op == "call_module":
            if len(args) + len(kwargs) != 1 or not tensors:
                raise CapabilityError("it must be called with one tensor and nothing else")
            return self._call(module, tensors[0])
        result = self._function(name.removesuffix("_"), module, *args, **kwargs)
        return args[0].become(result) if name == "iadd" or name.endswith("_") else result

    def _function(self, name: str, owner: nn.Module, /, *args: Any, **kwargs: Any) -> _Tensor:
        if name in ("add", "iadd"):
            return _add(isinstance(owner, modules.Residual), *args, **kwargs)
        x, *rest = args or [None]
        if isinstance(x, _Tensor):
            if name == "clone":
                return _Tensor(x.layers, x.shape)
            if name == "mean":
                return self._after(x, functions.mean(x.shape, *rest, **kwargs))
            if name in functions.VIEWS:
                result = self._after(x, functions.VIEWS[name](x.shape, *rest, **kwargs))
                return _Tensor(result.layers, result.shape, x.views)
            if name in functions.MODULES:
                module = functions.MODULES[name](*rest, **kwargs)
                if name == "dropout" and module.training and not owner.training:
                    raise CapabilityError(
                        "it drops in evaluation mode; pass training=self.training"
                    )
                return self._call(module, x)
        raise CapabilityError(
            "no layer computes this operation; replace it by a module that is a layer's counterpart"
        )

    def _call(self, module: nn.Module, x: _Tensor) -> _Tensor:
        kind = self._counterparts.match(module) or type(module)
        if kind is nn.Identity or (kind in _CHANNEL_DROPOUTS and not module.training):
            return x
        if module in self._used and module.state_dict():
            raise CapabilityError("it runs twice, which makes a shared weight; use two modules")
        self._used.add(module)
        result = self._after(x, [module])
        # A dropout that drops nothing returns the very tensor that it got.
        idle = kind is nn.Dropout and not (module.training and module.p)
        if idle or kind is nn.Flatten:
            return _Tensor(result.layers, result.shape, x.views)
        return x.become(result) if getattr(module, "inplace", False) else result

    def _after(self, x: _Tensor, steps: list[nn.Module]) -> _Tensor:
        layers, shape = x.layers, x.shape
        for module in steps:
            layer = self._counterparts.layer_for(module, shape)
            try:
                layers, shape = (*layers, layer), shapes_through([layer], shape)[-1]
            except PackgradError as error:  # its number in the model is not known yet
                raise type(error)(str(error).removeprefix("layer 0 ")) from None
        return _Tensor(layers, shape)


def _measure(name: str, x: _Tensor, dim: Any = None) -> Any:
    sizes = (functions.BATCH, *x.shape)
    if name == "dim" or dim == "ndim":
        return len(sizes)
    if name == "getattr" and dim != "shape":
        raise CapabilityError(f"no layer computes a tensor's .{dim}")
    return sizes[dim] if isinstance(dim, int) else sizes


def _add(keep_order: bool, /, x: Any, other: Any, *, alpha: float = 1) -> _Tensor:
    if not (isinstance(x, _Tensor) and isinstance(other, _Tensor)):
        raise CapabilityError("only two branches can be added, not a constant")
    if alpha != 1:
        raise CapabilityError(f"only alpha=1 is supported, but got {alpha!r}")
    if x.shape != other.shape:
        raise CapabilityError(f"it broadcasts {x.shape} with {other.shape}, which must be equal")
    # A layer comes after the same layers in every chain that holds it.
    common = sum(a is b for a, b in zip(x.layers, other.layers, strict=False))
    branches = [x.layers[common:], other.layers[common:]]
    first, second = ({id(layer) for _, layer in walk(branch)} for branch in branches)
    if first & second:
        raise CapabilityError(
            "its branches cross; a skip connection must lie wholly inside or outside another"
        )
    if len(second) > len(first) and not keep_order:
        branches.reverse()
    return _Tensor((*x.layers[:common], Residual(*branches)), x.shape)
