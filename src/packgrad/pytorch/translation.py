"""From a traced graph to the neutral graph of `packgrad.importing`."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import torch
from torch import fx, nn

from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, CapabilityError, PackgradError
from packgrad.importing.graph import Graph, Value
from packgrad.pytorch import arithmetic, functions, recurrent, views
from packgrad.pytorch.matching import Counterparts
from packgrad.pytorch.nodes import name_of, run_node
from packgrad.pytorch.tensors import BATCH, Recording, Tensor, leaves

_OPERATIONS = views.OPERATIONS | arithmetic.OPERATIONS
_IN_PLACE = {"iadd", "isub", "imul", "itruediv"}
_IDLE_IN_EVALUATION = (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)
_COMPUTED = (Tensor, views.Expanded, recurrent.States)
#: The result of something that is refused, where not even its shape is known.
_UNKNOWN = object()


class Translator:
    """Follows a graph as it grows. It goes on after a refusal, to name all that is lacking."""

    def __init__(self, shape: Shape, counterparts: Counterparts) -> None:
        self._recording = Recording(counterparts)
        self._input = Value((1, *shape))
        self._values: dict[fx.Node, Any] = {}
        self._used: set[nn.Module] = set()
        #: For each cause of a refusal, its places.
        self._lacking: dict[str, dict[str, None]] = {}
        self._misfit: PackgradError | None = None

    def known(self, node: fx.Node) -> Any:
        """The value of a node that must follow from shapes alone, as a condition must."""
        self._follow(node.graph)
        value = self._values[node]
        if any(part is _UNKNOWN or isinstance(part, _COMPUTED) for part in leaves(value)):
            if isinstance(value, tuple):
                return value
            raise CapabilityError("its control flow depends on its input, or on the batch size")
        if value is BATCH:
            raise CapabilityError("its control flow depends on the batch size")
        return value

    def translate(self, graph: fx.Graph) -> Graph:
        self._follow(graph)
        if self._misfit:
            raise self._misfit
        causes = [f"{' and '.join(places)}: {cause}" for cause, places in self._lacking.items()]
        output = self._input if causes else self._values[graph.output_node()].value
        lacking = ["\nnor ".join(causes)] if causes else []
        return Graph(self._input, output, self._recording.nodes, lacking)

    def _follow(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes)[len(self._values) :]:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
            what = f"`{name_of(node)}` in " if node.op in ("call_function", "call_method") else ""
            label = self._recording.label = what + node.meta["place"]
            self._recording.owner = node.meta["module"]
            try:
                self._values[node] = self._run(node, args, dict(kwargs))
            except (PackgradError, TypeError, IndexError, ValueError, AttributeError) as error:
                lack = isinstance(error, CapabilityError | ArgumentError)
                if isinstance(error, PackgradError) and not lack and not self._lacking:
                    self._misfit = type(error)(f"cannot import {label}: {error}")
                self._lacking.setdefault(str(error), {})[label] = None
                self._values[node] = self._stand_in(node, args, kwargs)

    def _stand_in(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """Something with the shape of a refused node's result, as PyTorch finds it."""
        count = 7

        def sample(value: Any) -> Any:
            if isinstance(value, Tensor):
                return torch.zeros([sample(size) for size in value.sizes], dtype=torch.float32)
            return count if value is BATCH else value

        try:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
                result = run_node(node, *fx.node.map_aggregate((args, kwargs), sample), True)
            first, *shape = result.shape
        except Exception:
            return _UNKNOWN
        return Tensor(self._recording, Value((1, *shape))) if first == count and shape else _UNKNOWN

    def _run(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The value of a node: a tensor, a constant, a size, or a tuple of them."""
        if node.op == "placeholder":
            return Tensor(self._recording, self._input)
        if node.op == "get_attr":
            return _fixed(node)
        name, given = name_of(node), leaves((args, kwargs))
        if any(value is _UNKNOWN for value in given):
            if node.op == "call_module" and not isinstance(node.meta["module"], nn.RNNBase):
                self._expect_counterpart(node.meta["module"])
            elif callable(getattr(torch, name, None)) and node.op != "output":
                _expect_known(name)
            return _UNKNOWN
        if node.op == "call_function":
            home = str(getattr(node.target, "__module__", "")).partition(".")[0]
            if home not in ("torch", "_operator", "builtins", "math"):
                raise CapabilityError("no layer computes this function")
        if name == "getitem" and isinstance(args[0], tuple | list | recurrent.States):
            return args[0][args[1]]
        if name in ("zeros", "new_zeros") and any(value is BATCH for value in given):
            return recurrent.Zeros()
        if node.op != "output" and not any(isinstance(value, _COMPUTED) for value in given):
            return _without_input(node, args, kwargs)
        args, kwargs = fx.node.map_aggregate((args, kwargs), _whole)
        kwargs = dict(kwargs)
        if not args and (key := next((k for k in ("input", "tensors") if k in kwargs), None)):
            args = (kwargs.pop(key),)
        if name in ("size", "dim", "getattr"):
            return _measure(name, *args, **kwargs)
        read = [value.source if isinstance(value, views.Expanded) else value for value in given]
        if any(isinstance(value, Tensor) and value.overwritten for value in read):
            raise CapabilityError(
                "its input was changed in place through a view; make that operation out of place"
            )
        if node.op == "output":
            if not isinstance(args[0], Tensor):
                raise CapabilityError("it must return one tensor, not several outputs or none")
            args[0].expect_batch_first()
            return args[0]
        if node.op == "call_module":
            return self._call(node.meta["module"], *args, **kwargs)
        if name in _IN_PLACE or name.endswith("_"):
            if isinstance(args[0], Tensor):
                return args[0].become(self._function(name.removesuffix("_"), *args, **kwargs))
            if not isinstance(args[0], int | float):
                raise CapabilityError("it writes to a tensor that is not computed from the input")
        return self._function(name, *args, **kwargs)

    def _function(self, name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        _expect_known(name)
        if not isinstance(x, Tensor | tuple | list) and name not in arithmetic.BINARY:
            if name in ("to", "type_as") and isinstance(x, torch.Tensor):
                return x.float()
            raise CapabilityError("only a sum or a product takes a constant or an expanded tensor")
        if name in _OPERATIONS:
            return _OPERATIONS[name](x, *args, **kwargs)
        module = functions.MODULES[name](*args, **kwargs)
        if name.startswith("dropout") and module.training and not self._recording.owner.training:
            raise CapabilityError("it drops in evaluation mode; pass training=self.training")
        return self._call(module, x)

    def _expect_counterpart(self, module: nn.Module) -> None:
        if not isinstance(module, (nn.Identity, *_IDLE_IN_EVALUATION)):
            self._recording.counterparts.layer_class(module)

    def _call(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if module in self._used and module.state_dict():
            raise CapabilityError("it runs twice, which makes a shared weight; use two modules")
        self._used.add(module)
        kind = self._recording.counterparts.match(module) or type(module)
        if kind in (nn.GRU, nn.LSTM):
            return recurrent.run(module, *args, **kwargs)
        x, *others = (*args, *kwargs.values())
        if others or not isinstance(x, Tensor):
            self._expect_counterpart(module)
            raise CapabilityError("it must be called with one tensor and nothing else")
        if kind is nn.Identity or (kind in _IDLE_IN_EVALUATION and not module.training):
            return x
        if kind not in functions.ALONG_THE_LAST_AXIS or x.batch == len(x.shape):
            x.expect_batch_first()
        result = x.through(module)
        # A dropout that drops nothing returns the very tensor that it got.
        idle = kind is nn.Dropout and not (module.training and module.p)
        if idle or kind is nn.Flatten:
            return x.view(result)
        return x.become(result) if getattr(module, "inplace", False) else result


def _whole(value: Any) -> Any:
    return value.whole() if isinstance(value, recurrent.States) else value


def _expect_known(name: str) -> None:
    if name.removesuffix("_") not in _OPERATIONS.keys() | functions.MODULES.keys():
        raise CapabilityError(
            "no layer computes this operation; replace it by a module that is a layer's counterpart"
        )


def _fixed(node: fx.Node) -> Any:
    tensor = node.meta["tensor"]
    if getattr(tensor, "requires_grad", False):
        user = next(iter(node.users), node)
        raise CapabilityError(
            f"`{name_of(user)}` uses the tensor {name_of(node).removeprefix('module.')!r} "
            "directly; only a layer's counterpart, such as an unchanged nn.Linear, can train one"
        )
    return tensor


def _without_input(node: fx.Node, args: Any, kwargs: Any) -> Any:
    """Arithmetic on sizes and constants, which is done now."""
    name, given = name_of(node), leaves((args, kwargs))
    if any(isinstance(value, recurrent.Zeros) for value in given):
        if name in ("to", "float", "detach", "requires_grad_"):
            return args[0]
        raise CapabilityError("zeros for each sample can only be the state that a GRU or LSTM gets")
    if any(value is BATCH for value in given):
        joined = name == "add" and all(isinstance(part, tuple) for part in args)
        if not joined and not (name in ("eq", "ne") and args[0] == args[1]):
            raise CapabilityError("it depends on the batch size, but samples must stay apart")
    if node.op == "call_module" or name.endswith("_") or "rand" in name or "dropout" in name:
        raise CapabilityError("it must be applied to a tensor that is computed from the input")
    if name in _IN_PLACE:
        return getattr(operator, name[1:])(*args)
    try:
        with torch.random.fork_rng(devices=[]):
            return run_node(node, args, kwargs, True)
    except (RuntimeError, AssertionError, ArithmeticError) as error:
        raise CapabilityError(f"it fails for this input_shape: {error}") from error


def _measure(name: str, x: Tensor, dim: Any = None) -> Any:
    if name == "dim":
        return len(x.sizes)
    if name == "size":
        return x.sizes if dim is None else x.sizes[dim]
    known = {"shape": x.sizes, "ndim": len(x.sizes), "dtype": torch.float32, "device": "cpu"}
    if dim not in known:
        raise CapabilityError(f"no layer computes a tensor's .{dim}")
    return known[dim]
