"""ONNX's operators on computed tensors, as nodes of the neutral graph.

A function takes the nodes so far, and then what one of `onnx_folding` takes. An attribute that it
has no parameter for is refused, unless `HARMLESS` has that value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from packgrad.core.errors import ShapeError
from packgrad.importing import onnx_int8
from packgrad.importing.graph import Constant, UnsupportedError, Value
from packgrad.importing.onnx_file import dtype_of
from packgrad.importing.onnx_folding import RESHAPES, Array, axis_in, integers, slices
from packgrad.importing.onnx_tensors import (
    Expanded,
    Integers,
    Nodes,
    array,
    computed,
    floats,
    is_constant,
    parameter,
)

Pairs = list[tuple[int, int]]


def _bias(tensor: Any) -> Constant | None:
    return None if tensor is None else parameter(tensor, np.int32)


def _pairs(pads: Any, axes: int) -> Pairs:
    amounts = integers(pads) or [0] * 2 * axes
    return list(zip(amounts[:axes], amounts[axes:], strict=True))


class _Window:
    """`pads` has the amounts before and after each axis. `reach` adds what `ceil_mode` needs."""

    def __init__(
        self,
        x: Any,
        kernel: Sequence[int],
        auto_pad: str,
        pads: Any,
        strides: Any,
        dilations: Any,
        ceil_mode: int = 0,
    ) -> None:
        sizes = computed(x).shape[2:]
        if len(sizes) not in (1, 2):
            raise UnsupportedError("on anything but one sequence or image")
        self.stride, self.dilation = (tuple(v or [1] * len(sizes)) for v in (strides, dilations))
        self.spans = [d * (k - 1) + 1 for k, d in zip(kernel, self.dilation, strict=True)]
        axes = list(zip(sizes, self.spans, self.stride, strict=True))
        totals = [max((-(-n // step) - 1) * step + span - n, 0) for n, span, step in axes]
        self._same = [(total // 2, total - total // 2) for total in totals]
        self.pads = {
            "NOTSET": _pairs(pads, len(sizes)),
            "VALID": _pairs(None, len(sizes)),
            "SAME_UPPER": self._same,
            "SAME_LOWER": [(after, before) for before, after in self._same],
        }[auto_pad]
        self.outputs: list[int] = []
        self.reach: Pairs = []
        for (size, span, step), (before, after) in zip(axes, self.pads, strict=True):
            last, rest = divmod(size + before + after - span, step)
            if ceil_mode and auto_pad == "NOTSET":
                last += bool(rest)
                last -= last * step >= size + before  # no window starts in the padding
            self.outputs.append(last + 1)
            self.reach.append((before, max(after, last * step + span - size - before)))

    def padding(self) -> tuple[int, ...] | str | None:
        """As a layer takes it, if one can."""
        if all(before == after for before, after in self.reach):
            return tuple(before for before, _ in self.reach)
        return "same" if self.reach == self._same else None


def _padded(nodes: Nodes, x: Any, amounts: Pairs, value: float = 0.0) -> Value:
    for axis, (before, after) in enumerate(amounts):
        x = nodes.cut(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    amounts = [(max(before, 0), max(after, 0)) for before, after in amounts]
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True))
    if shape == x.shape:
        return computed(x)
    return nodes.add("pad", [x], shape, amounts=amounts, value=value)


def _conv(
    nodes: Nodes,
    x: Any,
    w: Any,
    b: Any = None,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    weight = parameter(w, np.int8)
    outputs, per_group, *kernel = weight.array.shape
    window = _Window(x, kernel, auto_pad, pads, strides, dilations)
    if per_group * group != x.shape[1] or kernel != (kernel_shape or kernel):
        raise ShapeError(f"a weight of shape {w.shape} fits neither its settings nor {x.shape}")
    if (padding := window.padding()) is None:
        x, padding = _padded(nodes, x, [(0, 0), (0, 0), *window.pads]), "valid"
    shape = (x.shape[0], outputs, *window.outputs)
    how = {"stride": window.stride, "padding": padding, "dilation": window.dilation}
    return nodes.add("convolution", [x], shape, weight=weight, bias=_bias(b), channel_axis=1, **how)


def _conv_transpose(
    nodes: Nodes,
    x: Any,
    w: Any,
    b: Any = None,
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    weight = floats(w)
    _, per_group, *kernel = weight.array.shape
    window = _Window(x, kernel, "NOTSET", pads, strides, dilations)
    extra = tuple(output_padding or [0] * len(kernel))
    padding = tuple(min(pair) for pair in window.pads)
    axes = zip(x.shape[2:], window.stride, window.spans, padding, extra, strict=True)
    sizes = [(n - 1) * step + span - 2 * pad + more for n, step, span, pad, more in axes]
    y = nodes.add(
        "transposed_convolution",
        [x],
        (x.shape[0], per_group * group, *sizes),
        weight=weight,
        bias=None if b is None else floats(b),
        channel_axis=1,
        groups=group,
        stride=window.stride,
        padding=padding,
        dilation=window.dilation,
        output_padding=extra,
    )
    crops = [(min(pair) - pair[0], min(pair) - pair[1]) for pair in window.pads]
    return _padded(nodes, y, [(0, 0), (0, 0), *crops])


def _pool(
    op: str,
    nodes: Nodes,
    x: Any,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    window = _Window(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    how: dict[str, Any] = {"kernel_size": tuple(kernel_shape), "stride": window.stride}
    padding = window.padding()
    if op == "max_pool":
        how["dilation"] = window.dilation
    elif set(window.dilation) != {1}:
        raise UnsupportedError("with dilation")
    elif count_include_pad and window.reach == window.pads:
        x, padding = _padded(nodes, x, [(0, 0), (0, 0), *window.pads]), "valid"
    wide = any(pair[0] > span // 2 for pair, span in zip(window.pads, window.spans, strict=True))
    if padding is None or (wide and padding != "valid"):
        raise UnsupportedError("with uneven padding, or more than half a window of it")
    shape = (*x.shape[:2], *window.outputs)
    return nodes.add(op, [x], shape, channel_axis=1, padding=padding, **how)


def _reduce(
    op: str,
    nodes: Nodes,
    x: Any,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    rank = len(computed(x).shape)
    axes = [axis_in(rank, axis) for axis in integers(axes)]
    if not axes and noop_with_empty_axes:
        return computed(x)
    axes = axes or list(range(rank))
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    return nodes.add(op, [x], shape, axes=axes, keep_axes=bool(keepdims))


def _global_pool(op: str, nodes: Nodes, x: Any) -> Value:
    return _reduce(op, nodes, x, list(range(2, len(x.shape))), noop_with_empty_axes=1)


def _dense(nodes: Nodes, x: Any, weight: Constant) -> Value:
    if weight.array.ndim != 2:
        raise UnsupportedError("with a weight that is no matrix")
    return nodes.add("dense", [x], (*x.shape[:-1], len(weight.array)), weight=weight, bias=None)


def _matmul(nodes: Nodes, x: Any, w: Any) -> Value:
    return _dense(nodes, x, parameter(w, np.int8, transposed=True))


def _gemm(
    nodes: Nodes,
    x: Any,
    w: Any,
    b: Any = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if transA and len(x.shape) != 2:
        raise UnsupportedError("with transA on anything but a matrix")
    weight = parameter(w if alpha == 1 else alpha * array(w), np.int8, transposed=not transB)
    y = _dense(nodes, _transpose(nodes, x) if transA else x, weight)
    if b is None:
        return y
    nodes.private = [y]
    return _add(nodes, y, b if beta == 1 else beta * array(b))


def _affine(nodes: Nodes, x: Any, scale: Any = 1.0, shift: Any = 0.0) -> Value:
    if np.broadcast_shapes(x.shape, np.shape(scale), np.shape(shift)) != x.shape:
        raise UnsupportedError("with a constant that is larger than its other operand")
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        raise UnsupportedError("with a constant that makes its result infinite")
    return nodes.map("affine", x, scale=floats(scale), shift=floats(shift))


def _join(op: str, nodes: Nodes, *operands: Any) -> Value:
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    values = [x.value if isinstance(x, Expanded) else x for x in operands]
    if np.broadcast_shapes(*(x.shape for x in values)) != shape:
        raise UnsupportedError("after Expand")
    ones = (1,) * len(shape)
    return nodes.add(op, [nodes.reshape(x, ones[len(x.shape) :] + x.shape) for x in values], shape)


def _add(nodes: Nodes, a: Any, b: Any) -> Value:
    x, other = (b, a) if is_constant(a) else (a, b)
    if not is_constant(other):
        return _affine(nodes, x, 2.0) if x is other else _join("add", nodes, x, other)
    writer = nodes.writers.get(computed(x)) if x in nodes.private else None
    if writer and "weight" in writer.attributes and writer.op in ("convolution", "dense"):
        axis = writer.attributes.get("channel_axis", len(x.shape) - 1)
        sizes = (1,) * (len(x.shape) - len(other.shape)) + other.shape
        per_output = tuple(n if a == axis else 1 for a, n in enumerate(x.shape))
        if sizes == per_output and writer.attributes["bias"] is None:
            bias = parameter(other, np.int32)
            writer.attributes["bias"] = bias.with_array(bias.array.ravel())
            return writer.output
    return _affine(nodes, x, shift=array(other))


def _sub(nodes: Nodes, a: Any, b: Any) -> Value:
    if is_constant(a):
        return _affine(nodes, b, -1.0, array(a))
    if is_constant(b):
        return _affine(nodes, a, shift=-array(b))
    return _join("add", nodes, a, _affine(nodes, b, -1.0))


def _mul(nodes: Nodes, a: Any, b: Any) -> Value:
    for x, other in ((a, b), (b, a)):
        if is_constant(other):
            return _affine(nodes, x, array(other))
        # Older opsets spell these activations as x times a gate of x.
        gate = nodes.writers.get(other) if isinstance(other, Value) else None
        if gate and gate.op in _GATED and gate.inputs[0] is x:
            return nodes.map(_GATED[gate.op], x)
    return _join("multiply", nodes, a, b)


def _div(nodes: Nodes, a: Any, b: Any) -> Value:
    if not is_constant(b):
        raise UnsupportedError("by a computed tensor")
    return _affine(nodes, a, 1 / array(b))


def _clip(nodes: Nodes, x: Any, min: Any = None, max: Any = None) -> Value:
    low = -math.inf if min is None else float(array(min).item())
    high = math.inf if max is None else float(array(max).item())
    if low == 0 and high in (6, math.inf):
        return nodes.map("relu6" if high == 6 else "relu", x)
    if low >= high:
        raise UnsupportedError("with bounds that leave one value")
    return nodes.map("clamp", x, low=low, high=high)


def _hard_sigmoid(nodes: Nodes, x: Any, alpha: float = 0.2, beta: float = 0.5) -> Value:
    if (np.float32(alpha), beta) == (np.float32(1 / 6), 0.5):
        return nodes.map("hardsigmoid", x)
    return nodes.map("clamp", _affine(nodes, x, alpha, beta), low=0.0, high=1.0)


def _softmax(op: str, nodes: Nodes, x: Any, axis: int | None = None) -> Value:
    if nodes.opset >= 13:
        return nodes.map(op, x, axis=axis_in(len(x.shape), -1 if axis is None else axis))
    axis = axis_in(len(x.shape), 1 if axis is None else axis)
    rows = nodes.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return nodes.reshape(nodes.map(op, rows, axis=axis), x.shape)


def _batch_norm(
    nodes: Nodes,
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
) -> Value:
    given = {"weight": weight, "bias": bias, "mean": mean, "variance": variance}
    constants = {name: floats(tensor) for name, tensor in given.items()}
    how = {"eps": epsilon, "momentum": 1 - momentum, **constants}
    if x.shape[0] == 1:
        return nodes.map("batch_norm", x, channel_axis=1, **how)
    rows = nodes.reshape(x, (1, *x.shape[:2], math.prod(x.shape[2:])))
    return nodes.reshape(nodes.map("batch_norm", rows, channel_axis=2, **how), x.shape)


def _layer_norm(
    nodes: Nodes, x: Any, weight: Any, bias: Any = None, axis: int = -1, epsilon: float = 1e-5
) -> Value:
    axis = axis_in(len(x.shape), axis)

    def spread(tensor: Any) -> Constant:
        if math.prod(tensor.shape[: axis - len(x.shape)]) > 1:
            raise UnsupportedError("with weights along other axes than its own")
        own = array(tensor).reshape(tensor.shape[axis - len(x.shape) :])
        return floats(np.broadcast_to(own, x.shape[axis:]))

    constants = {"weight": spread(weight), "bias": None if bias is None else spread(bias)}
    sample = x if axis and x.shape[0] == 1 else nodes.reshape(x, (1, *x.shape))
    axes = list(range(axis - len(x.shape), 0))
    y = nodes.map("layer_norm", sample, axes=axes, eps=epsilon, **constants)
    return nodes.reshape(y, x.shape)


def _dropout(
    nodes: Nodes, x: Any, ratio: Any = None, training_mode: Any = None, seed: int = 0
) -> Value:
    if any(integers(training_mode)):
        raise UnsupportedError("in training mode")
    return nodes.map("dropout", x, p=0.5 if ratio is None else float(array(ratio).item()))


def _reshaping(name: str, nodes: Nodes, x: Any, *settings: Any, **attributes: Any) -> Value:
    stand_in = np.broadcast_to(False, computed(x).shape)
    return nodes.reshape(x, RESHAPES[name](stand_in, *settings, **attributes).shape)


def _transpose(nodes: Nodes, x: Any, perm: Any = None) -> Value:
    order = perm or list(range(len(x.shape)))[::-1]
    return nodes.add("transpose", [x], [x.shape[axis] for axis in order], order=order)


def _cast(nodes: Nodes, x: Any, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if dtype_of(to) != np.float32:
        raise UnsupportedError(f"to {dtype_of(to)}")
    return x.value if isinstance(x, Integers) and x.value.grid is None else computed(x)


def _expand(nodes: Nodes, x: Any, shape: Any) -> Value | Expanded:
    shape = np.broadcast_shapes(computed(x).shape, tuple(integers(shape)))
    return nodes.reshape(x, shape) if math.prod(shape) == math.prod(x.shape) else Expanded(x, shape)


def _shape(nodes: Nodes, x: Any, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


def _concat(nodes: Nodes, *parts: Any, axis: int = 1) -> Value:
    shape = list(computed(parts[0]).shape)
    axis = axis_in(len(shape), axis)
    shape[axis] = sum(computed(part).shape[axis] for part in parts)
    return nodes.along("concatenate", parts, shape, axis) if parts[1:] else computed(parts[0])


def _slice(
    nodes: Nodes, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Value:
    for axis, cut in slices(x.shape, starts, ends, axes, steps).items():
        x = nodes.cut(x, axis, range(x.shape[axis])[cut])
    return computed(x)


def _gather(nodes: Nodes, x: Any, indices: Any, axis: int = 0) -> Value:
    axis = axis_in(len(x.shape), axis)
    places = [range(x.shape[axis])[index] for index in integers(indices)]
    step = places[1] - places[0] if places[1:] else 1
    if not places or step < 1 or places != list(kept := range(places[0], places[-1] + 1, step)):
        raise UnsupportedError("with indices that do not rise evenly")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return nodes.reshape(nodes.cut(x, axis, kept), shape)


def _split(
    nodes: Nodes, x: Any, split: Any = None, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    axis, count = axis_in(len(x.shape), axis), len(nodes.wanted)
    whole = range(x.shape[axis])
    sizes = integers(split) or [-(-len(whole) // count)] * count
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [nodes.cut(x, axis, whole[end - size : end]) for end, size in ends]


def _pad(nodes: Nodes, x: Any, pads: Any, value: Any = None, axes: Any = None) -> Value:
    rank = len(x.shape)
    axes = [axis_in(rank, axis) for axis in integers(axes)] or range(rank)
    given = dict(zip(axes, _pairs(pads, len(axes)), strict=True))
    amounts = [given.get(axis, (0, 0)) for axis in range(rank)]
    return _padded(nodes, x, amounts, 0.0 if value is None else float(array(value).item()))


def _upsample(nodes: Nodes, x: Any, scales: Any) -> Value:
    factors = array(scales)
    if (factors % 1).any() or factors.min() < 1 or integers(factors[:2]) != [1, 1]:
        raise UnsupportedError("other than by whole factors along the axes after the channels")
    shape = [n * factor for n, factor in zip(x.shape, integers(factors), strict=True)]
    return nodes.add("upsample", [x], shape, channel_axis=1, factors=tuple(integers(factors[2:])))


def _resize(
    nodes: Nodes,
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = 0.0,
    extrapolation_value: float = 0.0,
) -> Value:
    if nodes.opset < 11:  # its second input is the scales
        return _upsample(nodes, x, roi)
    if (coordinate_transformation_mode, nearest_mode) not in _REPEATING:
        raise UnsupportedError(f"with {coordinate_transformation_mode} and {nearest_mode}")
    factors, axes = np.ones(len(x.shape)), integers(axes) or slice(None)
    factors[axes] = array(sizes) / np.array(x.shape)[axes] if integers(sizes) else array(scales)
    return _upsample(nodes, x, factors)


def _recurrent(
    cell: str,
    nodes: Nodes,
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    *states_and_peepholes: Any,
    activations: Any = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    gates, usual = _CELLS[cell]
    (ways, _, hidden), (time, batch, features) = array(r).shape, computed(x).shape
    time, batch = (batch, time) if layout else (time, batch)
    faults = {
        "a batch size other than 1": batch != 1,
        "direction=reverse": direction == "reverse",
        "linear_before_reset=0": cell == "gru" and not linear_before_reset,
        "other activations": activations not in (None, usual * ways),
        "sequence lengths": integers(lengths) not in ([], [time]),
        "initial states or peepholes other than zero": any(
            t is not None and (not is_constant(t) or array(t).any()) for t in states_and_peepholes
        ),
    }
    if found := [fault for fault, holds in faults.items() if holds]:
        raise UnsupportedError(f"with {' and '.join(found)}")
    if ways != 1 + (direction == "bidirectional") or hidden_size not in (0, hidden):
        raise ShapeError(f"weights of shape {r.shape} do not fit its settings")

    def reordered(rows: Array) -> Constant:
        return floats(np.concatenate([np.split(rows, len(gates))[gate] for gate in gates]))

    directions = []
    for way in range(ways):
        biases = [None] * 2 if b is None else [*map(reordered, np.split(array(b)[way], 2))]
        constants = [reordered(array(w)[way]), reordered(array(r)[way]), *biases]
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        directions.append(dict(zip(names, constants, strict=True)))
    # With one sample, time-major and batch-major hold the elements in the same order.
    x, last_only = nodes.reshape(x, (1, time, features)), not nodes.wanted[0]
    shape = (1, ways * hidden) if last_only else (1, time, ways * hidden)
    y = nodes.add("recurrent", [x], shape, cell=cell, directions=directions, last_only=last_only)
    state_shape = (1, ways, hidden) if layout else (ways, 1, hidden)
    if last_only:
        return [y, nodes.reshape(y, state_shape)]
    ends = [nodes.cut(y, 1, range(step, step + 1)) for step in (time - 1, 0)[:ways]]
    ends = [nodes.cut(end, 2, range(i * hidden, (i + 1) * hidden)) for i, end in enumerate(ends)]
    sequence = nodes.reshape(y, (1, time, ways, hidden) if layout else (time, *state_shape))
    return [sequence, nodes.reshape(_concat(nodes, *ends, axis=2), state_shape)]


def _plain(op: str, nodes: Nodes, x: Any) -> Value:
    return nodes.map(op, x)


_GATED = {"sigmoid": "silu", "hardsigmoid": "hardswish"}
#: Where PyTorch's gates are among ONNX's, and the activations of one direction.
_CELLS = {
    "gru": ((1, 0, 2), ["Sigmoid", "Tanh"]),
    "lstm": ((0, 2, 3, 1), ["Sigmoid", "Tanh", "Tanh"]),
}
#: With a whole factor, these ways to find the nearest element repeat each one.
_REPEATING = {("asymmetric", "floor"), ("tf_half_pixel_for_nn", "floor")} | {
    (centres, f"round_prefer_{tie}")
    for centres in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
    for tie in ("floor", "ceil")
}
#: The value at which an attribute changes nothing.
HARMLESS: dict[str, Any] = {
    "antialias": 0,
    "auto_pad": "NOTSET",
    "block_size": 0,
    "broadcast": 1,
    "exclude_outside": 0,
    "input_forget": 0,
    "is_test": 1,
    "keep_aspect_ratio_policy": "stretch",
    "output_dtype": 0,
    "precision": 0,
    "saturate": 1,
    "spatial": 1,
    "stash_type": 1,
    "storage_order": 0,
    "training_mode": 0,
}
#: The one `mode` that each operator is read in.
MODES = {"Pad": "constant", "Resize": "nearest", "Upsample": "nearest"}
READERS: dict[str, Callable[..., Any]] = {
    **{name: partial(_reshaping, name) for name in RESHAPES},
    **{name: partial(_plain, name.lower()) for name in ("HardSwish", "Mish", "Relu", "Sigmoid")},
    "Add": _add,
    "AveragePool": partial(_pool, "average_pool"),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": onnx_int8.dequantize,
    "Div": _div,
    "Dropout": _dropout,
    "Elu": lambda nodes, x, alpha=1.0: nodes.map("elu", x, alpha=alpha),
    "Expand": _expand,
    "GRU": partial(_recurrent, "gru"),
    "Gather": _gather,
    "Gelu": lambda nodes, x, approximate="none": nodes.map("gelu", x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalMaxPool": partial(_global_pool, "maximum"),
    "HardSigmoid": _hard_sigmoid,
    "Identity": lambda nodes, x: x,
    "LSTM": partial(_recurrent, "lstm"),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda nodes, x, alpha=0.01: nodes.map("leaky_relu", x, negative_slope=alpha),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "MatMul": _matmul,
    "MaxPool": partial(_pool, "max_pool"),
    "Mul": _mul,
    "Neg": lambda nodes, x: _affine(nodes, x, -1.0),
    "Pad": _pad,
    "QuantizeLinear": onnx_int8.quantize,
    "ReduceMax": partial(_reduce, "maximum"),
    "ReduceMean": partial(_reduce, "mean"),
    "Resize": _resize,
    "Shape": _shape,
    "Slice": _slice,
    "Softmax": partial(_softmax, "softmax"),
    "Split": _split,
    "Sub": _sub,
    "Sum": lambda nodes, *terms: reduce(partial(_add, nodes), sorted(terms, key=is_constant)),
    "Tanh": partial(_plain, "tanh"),
    "Transpose": _transpose,
    "Upsample": _upsample,
}
