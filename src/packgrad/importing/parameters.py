"""Gives a layer the weights of a file. Codes stay the codes that they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from packgrad.core import Format, Tensor
from packgrad.core.errors import ShapeError
from packgrad.core.kernels.int8 import BIAS_FORMAT
from packgrad.importing.graph import Constant, UnsupportedError
from packgrad.registry import Layer


def with_parameters(
    layer: Layer, weight: Constant, bias: Constant | None, grid: Format | None
) -> Layer:
    """`grid` is that of the layer's input. Integer biases count in its steps times the weight's."""
    values: dict[str, Any] = {"weight": weight.array}
    if weight.scales is not None:
        format = "sym:8" if weight.scales.size == 1 else "sym:8/row"
        layer.set_precision(weights=format, bias="float32")
        if weight.input_format and not grid:
            layer.set_precision(inputs=weight.input_format)
        codes = weight.array.tobytes()
        values["weight"] = Tensor.from_buffer(codes, weight.array.shape, format, weight.scales)
    elif grid:
        raise UnsupportedError("with an int8 input and float weights")
    if bias is not None:
        (rows,) = layer.parameters()["bias"].shape
        if bias.array.size != rows:
            raise ShapeError(f"it has {rows} outputs, but {bias.array.size} biases")
        values["bias"] = bias.array.reshape(rows)
        if bias.array.dtype.kind == "i":
            if grid is None or grid.grid is None or weight.scales is None:
                raise UnsupportedError("with a float input and integer biases")
            layer.set_precision(bias=BIAS_FORMAT)
            with np.errstate(over="ignore"):  # the tensor refuses an infinite scale
                steps = np.broadcast_to(np.float32(grid.grid.scale) * weight.scales, rows)
            values["bias"] = Tensor.from_buffer(values["bias"], rows, BIAS_FORMAT, steps)
    for name, parameter in layer.parameters().items():
        parameter.value = values[name]
    return layer
