"""A program of `torch.export`, as an ordinary module whose weights lie in submodules again."""

from __future__ import annotations

import copy
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError
from packgrad.pytorch.nodes import name_of
from packgrad.pytorch.tensors import leaves

#: These check the example's shape and type, and compute nothing.
_CHECKS = ("_assert", "_guards_fn", "sym_constrain_range")
_SIZED = ("view", "reshape", "_unsafe_view", "expand")


def is_exported(module: Any) -> bool:
    return isinstance(module, torch.export.ExportedProgram) or (
        isinstance(module, fx.GraphModule) and hasattr(module, "range_constraints")
    )


def as_module(exported: Any, shape: Shape) -> nn.Module:
    """It is checked against the program, on as many samples as that was exported for."""
    source = exported if isinstance(exported, nn.Module) else exported.module()
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        module = Program(source)
        x, results = torch.randn(module.count or 2, *shape, dtype=torch.float32), []
        for forward in (source, module):
            torch.default_generator.manual_seed(0)
            try:
                results.append(copy.deepcopy(forward)(x.clone()).detach())
            except Exception as error:
                raise CapabilityError(
                    f"it fails on inputs of shape {(*x.shape,)}: {error}"
                ) from error
    expected, found = results
    if not torch.allclose(
        found, expected, 0, 1e-4 * float(expected.nan_to_num().abs().max()), True
    ):
        raise CapabilityError("it computes more than its graph shows; remove its hooks")
    return module


def _holding(module: nn.Module, **tensors: torch.Tensor | None) -> nn.Module:
    for name, tensor in tensors.items():
        if tensor is not None and name in module._parameters:
            tensor = nn.Parameter(tensor.detach(), tensor.requires_grad)
        setattr(module, name, tensor)
    return module


def _linear(weight: Any, bias: Any) -> nn.Module:
    return _holding(nn.Linear(*weight.shape[::-1]), weight=weight, bias=bias)


def _convolution(kind: Any, weight: Any, bias: Any, groups: int, **window: Any) -> nn.Module:
    first, second, *size = weight.shape
    channels = (first, second * groups) if "output_padding" in window else (second * groups, first)
    window = {
        k: v if isinstance(v, str) else (*v * len(size),)[: len(size)] for k, v in window.items()
    }
    return _holding(kind(*channels, tuple(size), groups=groups, **window), weight=weight, bias=bias)


def _batch_norm(
    axes: int, training: bool, momentum: float, eps: float, cudnn_enabled: bool, **tensors: Any
) -> nn.Module:
    if tensors["running_mean"] is None:
        raise CapabilityError("a batch norm has no running statistics")
    kind = nn.BatchNorm2d if axes == 4 else nn.BatchNorm1d
    module = kind(len(tensors["running_mean"]), eps, momentum, tensors["weight"] is not None)
    return _holding(module, **tensors).train(training)


def _layer_norm(normalized_shape: Any, weight: Any, bias: Any, eps: float, **_: Any) -> nn.Module:
    module = nn.LayerNorm(normalized_shape, eps, weight is not None)
    return _holding(module, weight=weight, bias=bias)


def _group_norm(
    channels: int, num_groups: int, weight: Any, bias: Any, eps: float, **_: Any
) -> nn.Module:
    module = nn.GroupNorm(num_groups, channels, eps, weight is not None)
    return _holding(module, weight=weight, bias=bias)


def _recurrent(kind: Any, params: Any, has_biases: bool, train: bool, **options: Any) -> nn.Module:
    module = kind(params[0].shape[1], params[1].shape[1], bias=has_biases, **options)
    names = [name for name, _ in module.named_parameters()]
    return _holding(module, **dict(zip(names, params, strict=True))).train(train)


def _makers(shape: Shape) -> dict[str, Callable[..., nn.Module]]:
    """By operator, what makes its module from the arguments after an input of `shape`."""
    return {
        "batch_norm": partial(_batch_norm, len(shape)),
        "conv1d": partial(_convolution, nn.Conv1d),
        "conv2d": partial(_convolution, nn.Conv2d),
        "conv_transpose1d": partial(_convolution, nn.ConvTranspose1d),
        "conv_transpose2d": partial(_convolution, nn.ConvTranspose2d),
        "dropout": lambda p, train: nn.Dropout(p).train(train),
        "dropout_": lambda p, train: nn.Dropout(p, inplace=True).train(train),
        "feature_dropout": lambda p, train: (
            nn.Dropout2d(p) if len(shape) == 4 else nn.Dropout1d(p)
        ).train(train),
        "group_norm": lambda **given: _group_norm(shape[1], **given),
        "gru": partial(_recurrent, nn.GRU),
        "layer_norm": _layer_norm,
        "linear": _linear,
        "lstm": partial(_recurrent, nn.LSTM),
    }


def _along(x: Any, dim: int, index: Any) -> Any:
    return x[(slice(None),) * dim + (index,) if dim >= 0 else (..., index, *[slice(None)] * ~dim)]


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    whole = not start and step == 1 and end in (None, 2**63 - 1)
    return _along(x, dim, slice(None) if whole else slice(start, end, step))


def _upsample(x: Any, size: Any, factors: Any = None) -> Any:
    return functional.interpolate(x, size, factors)


#: Operators whose names or arguments are not those of a function that a forward would call.
_SPELLINGS: dict[str, Callable[..., Any]] = {
    "_unsafe_view": torch.reshape,
    "adaptive_max_pool1d": lambda x, size: (functional.adaptive_max_pool1d(x, size), None),
    "adaptive_max_pool2d": lambda x, size: (functional.adaptive_max_pool2d(x, size), None),
    "alias": lambda x: x[:],
    "detach_": lambda x: x.detach(),
    "select": _along,
    "slice": _slice,
    "sym_size": lambda x, dim: x.size(dim),
    "upsample_nearest1d": _upsample,
    "upsample_nearest2d": _upsample,
}


class Program(nn.Module):
    """Runs the graph on any number of samples, and calls a submodule where it has weights."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        inputs = source.graph.find_nodes(op="placeholder")
        if len(inputs) != 1 or len(source.graph.output_node().args[0]) != 1:
            raise CapabilityError("it must take one tensor and return one, not several outputs")
        count = inputs[0].meta["val"].shape[0]
        self.count = count if isinstance(count, int) else None
        self._fixed: dict[str, Any] = {}
        self._steps: list[tuple[str, Any, Any, Any]] = []
        self._input = inputs[0].name
        self._taken: set[str] = set()
        for node in source.graph.nodes:
            if node.op == "get_attr":
                self._fixed[node.name] = operator.attrgetter(node.target)(source)
            elif node.op == "output":
                self._output = node.args[0][0].name
            elif node.op != "placeholder" and not name_of(node).startswith(_CHECKS):
                self._add(node)
        read = {value.name for value in leaves(self._steps) if isinstance(value, _Name)}
        self._fixed = {name: value for name, value in self._fixed.items() if name in read}
        for name in list(self._fixed):
            if isinstance(self._fixed[name], nn.Parameter):
                self.register_parameter(name, self._fixed.pop(name))
        self._state = [name for name, _ in self.named_parameters(recurse=False)]

    def _add(self, node: fx.Node) -> None:
        name, target = name_of(node), node.target
        if not callable(target):
            raise CapabilityError(f"no layer computes its {node.op} {target!r}")
        if any("num_batches_tracked" in source.name for source in node.all_input_nodes):
            return
        if all(source.name in self._fixed for source in node.all_input_nodes) and (
            name in ("_weight_norm", "zeros", "lift_fresh_copy", "detach_", "getitem")
        ):
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda n: self._fixed[n.name])
            result = target(*args, **kwargs)
            trains = getattr(result, "requires_grad", False)
            self._fixed[node.name] = nn.Parameter(result.detach()) if trains else result
            return
        first = node.args[0] if node.args else None
        example = first.meta.get("val") if isinstance(first, fx.Node) else None
        if name in (makers := _makers(getattr(example, "shape", ()))):
            self.add_module(node.name, self._module(node, makers[name]))
            self._steps.append((node.name, None, _by_name(node.args[:1]), {}))
        else:
            args, kwargs = _by_name((node.args, node.kwargs))
            self._steps.append((node.name, _Operator(target), args, kwargs))

    def _module(self, node: Any, make: Callable[..., nn.Module]) -> nn.Module:
        def fixed(source: fx.Node) -> Any:
            if source.name not in self._fixed:
                raise CapabilityError(f"`{name_of(node)}` has a weight that is computed")
            if self._fixed[source.name].requires_grad and source.name in self._taken:
                raise CapabilityError(f"{source.name} is a shared weight; give each layer its own")
            self._taken.add(source.name)
            return self._fixed[source.name]

        schema = node.target._schema.arguments
        given = {argument.name: argument.default_value for argument in schema}
        given |= dict(zip(given, node.args, strict=False)) | node.kwargs
        del given[schema[0].name]
        states = leaves(given.pop("hx", ()))
        if any(name_of(state) not in ("zeros", "new_zeros") for state in states):
            raise CapabilityError(f"`{name_of(node)}` has an initial state other than zeros")
        return make(**{key: fx.node.map_arg(value, fixed) for key, value in given.items()})

    def forward(self, x: Any) -> Any:
        values = {self._input: x} | self._fixed | {n: getattr(self, n) for n in self._state}
        for name, function, *arguments in self._steps:
            args, kwargs = fx.node.map_aggregate(
                arguments, lambda a: values[a.name] if isinstance(a, _Name) else a
            )
            if function is None:
                result = getattr(self, name)(*args)
                if isinstance(getattr(self, name), nn.LSTM):  # the operator's results are flat
                    result = (result[0], result[1][0], result[1][1])
            else:
                if function.name in _SIZED and self.count is not None:
                    args = (args[0], self._for_any_count(args[1], x.size(0)), *args[2:])
                result = function(*args, **kwargs)
            values[name] = result
        return values[self._output]

    def _for_any_count(self, sizes: list[Any], count: Any) -> list[Any]:
        """Exporting wrote the example's number of samples where the forward had x.size(0)."""
        return [count, *sizes[1:]] if sizes[0] == self.count else sizes


class _Name:
    """Stands for the result of a step. A node itself would bring its graph into every copy."""

    def __init__(self, node: fx.Node) -> None:
        self.name = node.name


class _Operator:
    def __init__(self, target: Any) -> None:
        self.name = getattr(target, "overloadpacket", target).__name__
        self._function = _SPELLINGS.get(self.name, target)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> _Operator:
        return self


def _by_name(arguments: Any) -> Any:
    return fx.node.map_aggregate(arguments, _named)


def _named(argument: Any) -> Any:
    return _Name(argument) if isinstance(argument, fx.Node) else argument
