"""Reads a TensorFlow Lite file into the neutral graph."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from packgrad.core.errors import ArgumentError, FileFormatError, PackgradError
from packgrad.importing.building import to_model
from packgrad.importing.c_arrays import array_in
from packgrad.importing.graph import Graph, Node, UnsupportedError, Value, blaming_the_file
from packgrad.importing.operators import JOINS, PASSING
from packgrad.importing.tflite_file import File, Operator
from packgrad.support.extras import require
from packgrad.support.wording import prefixed
from packgrad.training.checkpoints.limits import check_limit
from packgrad.training.model import Sequential

MAGIC, MAGIC_OFFSET = b"TFL3", 4


def from_tflite(path: str | os.PathLike[str]) -> Sequential:
    """The model in a `.tflite` file, or in C source that holds such a file as an array.

    It takes and gives real values in the file's own layout, and all its parameters can train.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected the path of a file, but got {type(path).__name__}")
    require("tflite", "tflite")
    with prefixed(os.fspath(path)), blaming_the_file():
        return to_model(_read_graph(_model_bytes(path)))


def _model_bytes(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        check_limit("bytes in the file", size := os.fstat(file.fileno()).st_size)
        data = file.read(size)
    if data.startswith(MAGIC, MAGIC_OFFSET):
        return data
    if (array := array_in(data, MAGIC, MAGIC_OFFSET)) is None:
        raise FileFormatError("it is neither a TensorFlow Lite file nor a C array of one")
    return array


def _read_graph(data: bytes) -> Graph:
    try:
        return _graph_of(File(data))
    except PackgradError:
        raise
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        # The flatbuffers package checks no offset before it follows it.
        raise FileFormatError(f"it is damaged or cut short ({error})") from None


def _graph_of(file: File) -> Graph:
    nodes, lacking = [], []
    for operator in file.operators:
        if operator.name in _SHAPE_ARITHMETIC and file.type_of(operator.outputs[0]) == "INT32":
            continue
        if operator.name == "DEQUANTIZE" and file.is_constant(operator.inputs[0]):
            file.aliases[operator.outputs[0]] = operator.inputs[0]
        elif operator.name not in _READERS:
            lacking.append(operator.name)
        else:
            try:
                nodes += _nodes_of(operator)
            except UnsupportedError as error:
                lacking.append(f"{operator.name} {error}")
    ends = []
    for name, indices in (("input", file.inputs), ("output", file.outputs)):
        try:
            if len(indices) != 1:
                raise UnsupportedError(f"of {len(indices)} tensors")
            ends.append(file.value(indices[0]))
        except UnsupportedError as error:
            lacking.append(f"an {name} {error}")
            ends.append(Value(()))
    return Graph(ends[0], ends[1], nodes, lacking)


class Step(NamedTuple):
    """A node of the neutral graph. Without a `shape`, its result has that of the operator's."""

    op: str
    attributes: dict[str, Any]
    shape: tuple[int, ...] | None = None


def _nodes_of(operator: Operator) -> list[Node]:
    file, steps = operator.file, list(_READERS[operator.name](operator))
    operands = operator.inputs[:2] if steps[0].op in JOINS else operator.inputs[:1]
    if len(operands) < 1 + (steps[0].op in JOINS) or len(operator.outputs) != 1:
        raise FileFormatError(f"{operator.name} has the wrong number of inputs or outputs")
    inputs, result = [file.value(index) for index in operands], file.value(operator.outputs[0])
    # Unsigned codes can stand for signed ones only where nothing is computed from them.
    if steps[-1].op not in PASSING and "UINT8" in map(file.type_of, operands + operator.outputs):
        raise UnsupportedError("on UINT8 tensors")
    nodes = []
    for step in steps:
        grid = inputs[0].grid if step.op in PASSING else result.grid
        output = result if step is steps[-1] else Value(step.shape or result.shape, grid)
        nodes.append(Node(step.op, inputs, output, step.attributes, operator.name))
        inputs = [output]
    return nodes


def _activation(operator: Operator, options: Any) -> Iterator[Step]:
    name = operator.file.name_in("ActivationFunctionType", options.FusedActivationFunction())
    if name in ("RELU", "RELU6"):
        yield Step(name.lower(), {})
    elif name != "NONE":
        raise UnsupportedError(f"with the activation {name}")


def _window(operator: Operator, options: Any) -> dict[str, Any]:
    padding = operator.file.name_in("Padding", options.Padding()).lower()
    stride = (options.StrideH(), options.StrideW())
    return {"channel_axis": -1, "stride": stride, "padding": padding}


def _convolution(kind: str, order: tuple[int, ...], operator: Operator) -> Iterator[Step]:
    options = operator.options(kind)
    attributes = {
        "weight": operator.file.weight(operator.inputs[1], order),
        "bias": operator.bias(),
        "dilation": (options.DilationHFactor(), options.DilationWFactor()),
    }
    yield Step("convolution", attributes | _window(operator, options))
    yield from _activation(operator, options)


def _fully_connected(operator: Operator) -> Iterator[Step]:
    file, options = operator.file, operator.options("FullyConnectedOptions")
    if options.WeightsFormat():
        raise UnsupportedError("with shuffled weights")
    weight, shape = file.weight(operator.inputs[1], (0, 1)), file.value(operator.inputs[0]).shape
    features = weight.array.shape[1]
    if not options.KeepNumDims():
        shape = (math.prod(shape) // features, features)
        yield Step("reshape", {"shape": shape}, shape)
    attributes = {"weight": weight, "bias": operator.bias()}
    yield Step("dense", attributes, (*shape[:-1], len(weight.array)))
    yield from _reshape(operator)
    yield from _activation(operator, options)


def _pool(op: str, operator: Operator) -> Iterator[Step]:
    options = operator.options("Pool2DOptions")
    size = (options.FilterHeight(), options.FilterWidth())
    yield Step(op, {"kernel_size": size} | _window(operator, options))
    yield from _activation(operator, options)


def _add(operator: Operator) -> Iterator[Step]:
    yield Step("add", {})
    yield from _activation(operator, operator.options("AddOptions"))


def _mean(operator: Operator) -> Iterator[Step]:
    keep_axes = operator.options("ReducerOptions").KeepDims()
    yield Step("mean", {"axes": operator.integers(1).ravel().tolist(), "keep_axes": keep_axes})


def _pad(operator: Operator) -> Iterator[Step]:
    if len(operator.inputs) > 2:
        raise UnsupportedError("with a value to pad with")
    yield Step("pad", {"amounts": operator.integers(1).reshape(-1, 2).tolist()})


def _reshape(operator: Operator) -> Iterator[Step]:
    yield Step("reshape", {"shape": operator.file.value(operator.outputs[0]).shape})


def _transpose(operator: Operator) -> Iterator[Step]:
    yield Step("transpose", {"order": operator.integers(1).ravel().tolist()})


def _softmax(operator: Operator) -> Iterator[Step]:
    if operator.options("SoftmaxOptions").Beta() != 1:
        raise UnsupportedError("with a beta other than 1")
    yield Step("softmax", {"axis": -1})


def _relu6(operator: Operator) -> Iterator[Step]:
    x, y = (operator.file.value(indices[0]) for indices in (operator.inputs, operator.outputs))
    if x.grid != y.grid:  # TensorFlow Lite Micro would not rescale
        raise UnsupportedError("with different grids for its input and its output")
    yield Step("relu6", {})


def _leaky_relu(operator: Operator) -> Iterator[Step]:
    yield Step("leaky_relu", {"negative_slope": operator.options("LeakyReluOptions").Alpha()})


def _gelu(operator: Operator) -> Iterator[Step]:
    approximate = operator.options("GeluOptions").Approximate()
    yield Step("gelu", {"approximate": "tanh" if approximate else "none"})


def _plain(op: str, operator: Operator) -> Iterator[Step]:
    yield Step(op, {})


_READERS: dict[str, Callable[[Operator], Iterator[Step]]] = {
    "ADD": _add,
    "AVERAGE_POOL_2D": partial(_pool, "average_pool"),
    "CONV_2D": partial(_convolution, "Conv2DOptions", (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_convolution, "DepthwiseConv2DOptions", (3, 0, 1, 2)),
    "DEQUANTIZE": partial(_plain, "convert"),
    "EXPAND_DIMS": _reshape,
    "FULLY_CONNECTED": _fully_connected,
    "GELU": _gelu,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": partial(_plain, "sigmoid"),
    "MAX_POOL_2D": partial(_pool, "max_pool"),
    "MEAN": _mean,
    "PAD": _pad,
    "QUANTIZE": partial(_plain, "convert"),
    "RELU": partial(_plain, "relu"),
    "RELU6": _relu6,
    "RESHAPE": _reshape,
    "SOFTMAX": _softmax,
    "SQUEEZE": _reshape,
    "TANH": partial(_plain, "tanh"),
    "TRANSPOSE": _transpose,
}
#: On integers, these work out a RESHAPE's shape for any batch size. The file has it for one sample.
_SHAPE_ARITHMETIC = ("CONCATENATION", "GATHER", "PACK", "REDUCE_PROD", "SHAPE", "STRIDED_SLICE")
