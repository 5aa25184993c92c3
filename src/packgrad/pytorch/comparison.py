"""Checks an import on random inputs, in two steps.

The model must predict what the traced graph does, up to rounding. The graph must give the outputs
and gradients that the module does. Both of those run in PyTorch, so they drop the same elements and
round alike, in either mode.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, fx, nn

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError
from packgrad.model.scaling import spread
from packgrad.model.sequential import Sequential
from packgrad.pytorch.modules import Standardized
from packgrad.pytorch.nodes import run_node
from packgrad.pytorch.side_effects import generators
from packgrad.pytorch.side_effects.writes import no_writes
from packgrad.pytorch.tracing import copy_of, refuse_hidden_behaviour, refusing

#: Of the largest value, by how much two results may differ.
_TOLERANCE = 1e-4
#: A relative error well above float32's. Its effect shows how far rounding can move an output.
_JITTER = 1e-5
#: Past any warm-up, and a multiple of the usual periods.
_LATE_CALL = 36_036_000


class _Result(NamedTuple):
    output: Tensor
    gradients: dict[str, Tensor]
    generator: Tensor


def compare(module: nn.Module, graph: fx.Graph, model: Sequential) -> None:
    """Raises a `CapabilityError` unless all three agree. It runs the modules in `graph`."""
    traced, duplicate, fresh = _TracedRun(graph), copy_of(module), copy_of(module)
    with (
        refusing(module),
        generators.no_draws(duplicate),
        torch.random.fork_rng(devices=[]),
        torch.autocast("cpu", enabled=False),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(0)
        _compare_model(model, traced)
        used = {name: part for name, part in duplicate.named_modules() if name in traced.leaves}
        with no_writes(used, statistics=False):
            _compare_module(duplicate, fresh, traced, model.input_shape)
    refuse_hidden_behaviour(duplicate)


class _TracedRun:
    """Runs a graph in PyTorch."""

    def __init__(self, graph: fx.Graph) -> None:
        self._nodes = list(graph.nodes)
        self._root = self._nodes[0].meta["module"]
        self._called = {node.meta["module"] for node in self._nodes if node.op == "call_module"}
        self.leaves = {name: m for name, m in self._root.named_modules() if m in self._called}

    def __call__(self, x: Tensor, after: Callable[[Tensor], Any] | None = None) -> Tensor:
        """With `after`, it runs as a prediction does, and passes each tensor to that function."""
        if type(self._root) is Standardized:
            x = ((x - self._root.mean) / self._root.std).float()
        values: dict[fx.Node, Any] = {}
        for node in self._nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            result = x if node.op == "placeholder" else run_node(node, args, kwargs, bool(after))
            if after and _is_computed(node, result):
                after(result)
            values[node] = result
        return result


def _is_computed(node: fx.Node, result: Any) -> bool:
    """Whether rounding can touch it. The elements of an expanded tensor share their memory."""
    floats = isinstance(result, Tensor) and result.is_floating_point()
    return floats and node.op != "get_attr" and 0 not in result.stride()


def _normal(shape: Any) -> Tensor:
    return torch.randn(shape, dtype=torch.float32, device="cpu")


def _largest(values: Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).abs().max())


@torch.no_grad()
def _compare_model(model: Sequential, traced: _TracedRun) -> None:
    x = _normal((2, *model.input_shape))
    if model.standardization is not None:
        mean, std = map(torch.tensor, spread(model.facts.input_scaling, model.input_shape))
        x = x * std + mean

    def run(jitter: float) -> Tensor:
        torch.default_generator.manual_seed(1)
        return traced(x.clone(), lambda y: y.mul_(1 + jitter * _normal(y.shape)))

    try:
        expected, *shaken = map(run, (0, _JITTER, -_JITTER))
    except Exception as error:
        raise CapabilityError(f"it fails on inputs of shape {tuple(x.shape)}: {error}") from error
    found = torch.from_numpy(model.predict(x.numpy()))
    if found.shape != expected.shape:
        raise CapabilityError(
            f"it gives samples of shape {tuple(expected.shape[1:])}, but its layers give "
            f"{model.output_shape}"
        )
    rounding = max(_largest(other - expected) for other in shaken)
    gap = _largest(found.nan_to_num() - expected)
    if gap > 10 * rounding + _TOLERANCE * _largest(expected) + 1e-6:
        raise CapabilityError(
            f"its outputs differ from its layers' by {gap:.3g} on random inputs, so a submodule "
            "does not compute what the layer does that declares it as its counterpart"
        )


def _inputs(shape: Shape) -> Iterator[Tensor]:
    yield _normal((2, *shape))
    yield _normal((3, *shape)).sigmoid()
    yield _normal((2, *shape)) * 1e4


def _compare_module(
    module: nn.Module, original: nn.Module, traced: _TracedRun, shape: Shape
) -> None:
    leaves = {name: module.get_submodule(name) for name in traced.leaves}
    failures: list[Exception] = []
    agreed = 0
    for seed, x in enumerate(_calls(module, original, shape)):
        try:
            expected = _result(module, leaves, x, seed)
        except CapabilityError:
            raise
        except Exception as error:  # a forward may check the range of its input
            failures.append(error)
            continue
        found = _result(traced, traced.leaves, x, seed)
        if not torch.equal(expected.generator, found.generator):
            raise generators.drawing("PyTorch's generator")
        if what := _difference(expected, found):
            raise CapabilityError(
                f"on call {seed + 1} with random inputs, {what} from what tracing recorded. Its "
                "forward must not branch on its input's type, as isinstance(x, torch.Tensor) "
                "does, or depend on chance or on state that changes between calls"
            )
        agreed += 1
    if not agreed:
        raise CapabilityError(f"it fails on random inputs: {failures[0]!r}") from failures[0]


def _calls(module: nn.Module, original: nn.Module, shape: Shape) -> Iterator[Tensor]:
    """Inputs for the first calls, and for late ones if the module turns out to count them."""
    yield from _inputs(shape)
    counts = False
    for part, fresh in zip(module.modules(), original.modules(), strict=False):
        if hasattr(part, "num_batches_tracked"):
            continue
        for name, value in (vars(part) | dict(part.named_buffers(recurse=False))).items():
            old = getattr(fresh, name, None)
            if _is_number(value) and _is_number(old) and (step := float(value) - float(old)):
                setattr(part, name, value * 0 + (_LATE_CALL - 1) * (1 if step > 0 else -1))
                counts = True
    yield from itertools.islice(_inputs(shape), 2 if counts else 0)


def _is_number(value: Any) -> TypeGuard[float | Tensor]:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not value.is_meta and value.dtype != torch.bool
    return type(value) in (int, float)


def _result(
    forward: Callable[[Tensor], Any], leaves: Mapping[str, nn.Module], x: Tensor, seed: int
) -> _Result:
    torch.default_generator.manual_seed(seed)
    output = forward(x.clone())
    if not isinstance(output, Tensor):
        raise CapabilityError(f"given a tensor, it returns a {type(output).__name__}")
    generator = torch.get_rng_state()
    weights = {
        name: weight
        for prefix, leaf in leaves.items()
        for name, weight in leaf.named_parameters(prefix)
        if weight.requires_grad
    }
    try:
        loss = (output * _normal(output.shape)).sum()
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    except (RuntimeError, ValueError):  # nothing trains, or an in-place operation forbids it
        gradients = tuple(map(torch.zeros_like, weights.values()))
    return _Result(output.detach(), dict(zip(weights, gradients, strict=True)), generator)


def _difference(expected: _Result, found: _Result) -> str | None:
    if not _close(expected.output, found.output, _largest(found.output)):
        return "its output differs"
    if expected.gradients.keys() != found.gradients.keys():
        return "the set of frozen parameters differs"
    scale = max(map(_largest, found.gradients.values()), default=0)
    for name, gradient in expected.gradients.items():
        if not _close(gradient, found.gradients[name], scale):
            return f"the gradient of {name!r} differs"
    return None


def _close(a: Tensor, b: Tensor, scale: float) -> bool:
    return a.shape == b.shape and torch.allclose(a.float(), b.float(), 0, _TOLERANCE * scale, True)
