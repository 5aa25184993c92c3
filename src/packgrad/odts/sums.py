"""How many terms the longest sum of each pass has, by the field that sets its arithmetic."""

from __future__ import annotations

import math
from typing import Any

from packgrad.core.checks import Shape

Terms = dict[str, int]


def _weighted(forward: int, weight: int, bias: int, dx: int) -> Terms:
    return {
        "arithmetic": forward,
        "weight_grad_arithmetic": weight,
        "bias_grad_arithmetic": bias,
        "dx_arithmetic": dx,
    }


def linear(layer: Any, shape: Shape, output: Shape) -> Terms:
    rows = math.prod(shape[:-1])
    return _weighted(shape[-1], rows, rows, output[-1])


def _overlap(layer: Any) -> int:
    """The most windows that share one position."""
    (size,), (stride,), (dilation,) = layer.kernel_size, layer.stride, layer.dilation
    return math.ceil(int(size) * math.gcd(stride, dilation) / int(stride))


def convolution(layer: Any, shape: Shape, output: Shape) -> Terms:
    inputs, outputs = shape[0] // layer.groups, output[0] // layer.groups
    return _weighted(inputs * layer.kernel_size[0], output[1], output[1], outputs * _overlap(layer))


def transposed(layer: Any, shape: Shape, output: Shape) -> Terms:
    inputs, outputs = shape[0] // layer.groups, output[0] // layer.groups
    return _weighted(inputs * _overlap(layer), shape[1], output[1], outputs * layer.kernel_size[0])


def adaptive_pool(layer: Any, shape: Shape, output: Shape) -> Terms:
    return {"arithmetic": min(shape[1], math.ceil(shape[1] / output[1]) + 1)}


def short(layer: Any, shape: Shape, output: Shape) -> Terms:
    """For a layer that sums no products, and no more codes than a window holds."""
    return {}
