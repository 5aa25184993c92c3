"""Gives a float model's layers int8 precisions and weights, on grids that are known."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Format, Tensor
from packgrad.core.checks import Shape
from packgrad.core.kernels.int8 import BIAS_FORMAT, Int8Kernel, grid_of
from packgrad.core.op import Op
from packgrad.graph.recorder import record_forward
from packgrad.graph.slots import Stored, Wire
from packgrad.graph.tape import Recording
from packgrad.model.graphs import inference_graph
from packgrad.model.heads import drop_grids
from packgrad.model.int8.calibration import INPUT
from packgrad.model.sequential import Sequential
from packgrad.registry import Layer, Parameter, Precision
from packgrad.registry.layer import named_parameters, shapes_through, walk
from packgrad.registry.rectifiers import NO_RECTIFIER, note_rectifiers

_WEIGHT_FORMAT = "sym:8/row"
#: The most steps that a bias may count, so that a 32-bit sum has room for the products too.
_BIAS_STEPS = 2**30
#: Outputs that span less are not in units of their own.
_WIDE_RANGE = 16


def on_grids(model: Sequential, grids: Mapping[str, Format], outputs: NDArray[Any]) -> Sequential:
    """A converted copy of a float model, which gives these `outputs`."""
    model, exact = model.copy(), model.state_dict()
    chain = before_probabilities(model.layers)
    products = [index for index, layer in enumerate(chain) if _matrices(layer) or layer.branches()]
    front, tail = (chain[: products[0]], chain[products[-1] + 1 :]) if products else ((), ())
    # Values in their own units, such as pascals beside degrees, cannot share a grid.
    start = max((index + 1 for index, layer in enumerate(front) if _rescales(layer)), default=0)
    _convert(chain, model.input_shape, "", grids, grids[INPUT], None, start)
    note_rectifiers(model.layers, NO_RECTIFIER)
    layers = dict(walk(model.layers))
    for op in inference_graph(model, None, 1).ops:
        if isinstance(op.kernel, Int8Kernel) and isinstance(op.operands[-1], Stored):
            path = op.operands[-1].layer
            if [getattr(slot, "name", "") for slot in op.operands[1:]] == _keys(path):
                _encode_with_bias(layers[path], op, *(exact[key] for key in _keys(path)))
    constants = [p.statistic for p in named_parameters(tail).values()]
    if products and ((constants and all(constants)) or _is_coarse(chain[-1], outputs)):
        drop_grids(chain[products[-1]], ["wires"])
        for layer in tail:
            drop_grids(layer, ["inputs", "wires"])
    return model


def _matrices(layer: Layer) -> list[Parameter]:
    """Its weights, unless one is a vector, which would only grow with a scale for each row."""
    weights = [p for name, p in layer.parameters().items() if name != "bias" and not p.statistic]
    return weights if all(len(weight.shape) > 1 for weight in weights) else []


def _rescales(layer: Layer) -> bool:
    """Whether it has parameters, other than single small numbers such as those for pixels."""
    values = [parameter.value.numpy() for parameter in layer.parameters().values()]
    return any(value.size > 1 or abs(value.item()) > 1 for value in values)


def _is_coarse(last: Layer, outputs: NDArray[Any]) -> bool:
    """Whether large outputs stretch the last grid so far that one of them gets only a few codes."""
    grid, deviations = last.precision.wires.grid, outputs.std(axis=0)
    if grid is None or 255 * grid.scale < _WIDE_RANGE:
        return False
    return bool(((deviations > 0) & (deviations < 2 * grid.scale)).any())


def _keys(path: str) -> list[str]:
    return [f"{path}.weight", f"{path}.bias"]


def before_probabilities(layers: Sequence[Layer]) -> Sequence[Layer]:
    """A final softmax stays in float, since a grid would round small probabilities to 0."""
    for index, layer in enumerate(layers):
        if layer.gives_probabilities and not named_parameters(layers[index:]):
            return layers[:index]
    return layers


def _convert(
    layers: Sequence[Layer],
    shape: Shape,
    prefix: str,
    calibrated: Mapping[str, Format],
    source: Format,
    arriving: Format | None,
    start: int = 0,
) -> None:
    """Sets a chain's precisions from `start` on.

    `source` covers the chain's input, which is float unless `arriving`.
    """
    shapes = shapes_through(layers, shape)
    grids = [source, *(calibrated[f"{prefix}{index}"] for index in range(len(layers)))]
    # A layer such as a ReLU costs nothing if its input is clamped to its own grid already.
    for index in reversed(range(len(layers))):
        if _cost(layers[index], shapes[index], grids[index + 1], grids[index + 1]) == (0, 0):
            grids[index] = grids[index + 1]
    for index, layer in enumerate(layers[start:], start):
        x, y = arriving or grids[index], grids[index + 1]
        has_int8 = "int8" in layer.capabilities.arithmetic
        for name, branch in layer.branches().items():
            path = f"{prefix}{index}.{name}."
            _convert(branch, shapes[index], path, calibrated, x, x if has_int8 else arriving)
        if not has_int8:
            arriving = None
            continue
        # Some layers, such as pools, work on bytes only if the grid stays the same.
        kept, changed = (_cost(layer, shapes[index], x, grid) for grid in (x, y))
        arriving = x if kept and changed and kept < changed else y
        layer.precision = _int8_precision(layer, x, arriving)


def _int8_precision(layer: Layer, x: Format, y: Format) -> Precision:
    fields: dict[str, str | Format] = {"arithmetic": "int8", "inputs": x, "wires": y}
    if _matrices(layer):
        fields |= {"weights": _WEIGHT_FORMAT, "bias": "float32"}
    return Precision(**layer.precision.given | fields)


def _cost(layer: Layer, shape: Shape, x: Format, y: Format) -> tuple[int, int] | None:
    """How many float ops, and ops in all, an int8 layer without contents takes between grids."""
    if layer.parameters() or layer.branches() or "int8" not in layer.capabilities.arithmetic:
        return None
    trial, recording = copy.copy(layer), Recording(training=False)
    trial.precision = _int8_precision(layer, x, y)
    record_forward(recording, [trial], Wire("x", shape, x, written=True))
    return sum(not isinstance(op.kernel, Int8Kernel) for op in recording.ops), len(recording.ops)


def _encode_with_bias(layer: Layer, op: Op, weight: np.ndarray, bias: np.ndarray) -> None:
    """A bias counts steps of its row's products, so even a row of zeros needs a scale to suit."""
    x_scale, y_scale = grid_of(op.operands[0]).scale, grid_of(op.target).scale
    rows, bias = weight.reshape(len(weight), -1), bias.astype(np.float64)
    least = np.maximum(np.abs(bias), y_scale) / (x_scale * _BIAS_STEPS)
    limits = np.finfo(np.float32)
    scales = np.maximum(np.abs(rows).max(axis=1) / 127, least)
    scales = scales.clip(limits.tiny, limits.max / 128).astype(np.float32)
    steps = np.float32(x_scale) * scales
    codes = np.rint(rows / scales[:, None]).astype(np.int8).tobytes()
    layer.set_precision(bias=BIAS_FORMAT)
    own = layer.parameters()
    own["weight"].value = Tensor.from_buffer(codes, weight.shape, _WEIGHT_FORMAT, scales)
    counts = np.rint(bias / steps).astype(np.int32)
    own["bias"].value = Tensor.from_buffer(counts, bias.shape, BIAS_FORMAT, steps)
