"""What each of Keras's layers is in the neutral graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from packgrad.core.checks import Shape, checked_shape, real_number
from packgrad.core.errors import FileFormatError, ShapeError
from packgrad.importing.building import shape_after
from packgrad.importing.graph import Constant, Node, UnsupportedError, Value, blaming_the_file
from packgrad.importing.keras_file import Array, Entry
from packgrad.training.checkpoints.limits import check_limit


class Call:
    """One use of a layer. `x` is its first input, and then what its latest node gives."""

    def __init__(
        self,
        entry: Entry,
        weights: list[Array],
        inputs: list[Value],
        version: int,
        nodes: list[Node],
    ) -> None:
        self.kind, self.config = kind_of(entry), entry["config"]
        self.weights, self.version, self.nodes = weights, version, nodes
        self.x, *self.others = inputs

    def output(self) -> Value:
        with blaming_the_file(f"layer {self.config.get('name')!r}"):
            READERS[self.kind](self)
            if self.others:
                raise UnsupportedError("with several inputs")
            if self.weights:
                raise FileFormatError(f"it has {len(self.weights)} weights too many")
        return self.x

    @property
    def channel_axis(self) -> int:
        formats = {None: -1, "channels_last": -1, "channels_first": 1}
        return formats[self.config.get("data_format")]

    def spatial_axes(self, dims: int) -> range:
        if len(self.x.shape) != dims + 2:
            raise UnsupportedError(f"on a tensor of {len(self.x.shape)} axes")
        return range(2, dims + 2) if self.channel_axis == 1 else range(1, dims + 1)

    def sizes(self, name: str, dims: int, default: Any = None) -> Shape:
        sizes = self.config.get(name) or default
        sizes = checked_shape(name, sizes if isinstance(sizes, list | tuple) else [sizes] * dims)
        if len(sizes) != dims:
            raise ShapeError(f"its {name} is {sizes}")
        return sizes

    def axes(self) -> list[int]:
        """The option `axis`, as rising numbers that are not negative."""
        axes = self.config.get("axis", -1)
        axes = [] if axes is None else axes if isinstance(axes, list) else [axes]
        return sorted(range(len(self.x.shape))[axis] for axis in axes)

    def take(self, *shape: int) -> Array:
        """The next weight."""
        if not self.weights:
            raise FileFormatError("the file lacks one of its weights")
        if (weight := self.weights.pop(0)).shape != shape:
            raise ShapeError(f"it needs a weight of shape {shape}, but has {weight.shape}")
        return weight

    def take_if(self, option: str, *shape: int) -> Constant | None:
        return Constant(self.take(*shape)) if self.config.get(option, True) else None

    def add(self, op: str, **attributes: Any) -> None:
        self.put(op, [self.x], shape_after(op, self.x, attributes), attributes)

    def put(self, op: str, inputs: list[Value], shape: Shape, attributes: dict[str, Any]) -> None:
        check_limit("activations for one sample", math.prod(shape))
        self.x = Value(shape)
        self.nodes.append(Node(op, inputs, self.x, attributes, self.kind))

    def affine(self, scale: Any = 1, shift: Any = 0) -> None:
        scale, shift = (Constant(np.asarray(part, np.float32)) for part in (scale, shift))
        self.add("affine", scale=scale, shift=shift)

    def pad(self, amounts: dict[int, Sequence[int]]) -> None:
        self.add("pad", amounts=[amounts.get(axis, (0, 0)) for axis in range(len(self.x.shape))])

    def crop(self, amounts: dict[int, Sequence[int]]) -> None:
        for axis, (before, after) in amounts.items():
            if min(before, after) < 0 or before + after >= self.x.shape[axis]:
                raise ShapeError(f"it cannot crop {self.x.shape[axis]} by {before} and {after}")
            if before or after:
                self.add("slice", axis=axis, start=before, stop=self.x.shape[axis] - after, step=1)


def kind_of(entry: Entry) -> str:
    """The class's name. One that is not among Keras's layers comes with its module."""
    name, module = entry["class_name"], entry.get("module", "keras") or "custom"
    parts = module.split(".")
    is_layer = "ops" not in parts or name in ("Add", "Multiply")  # those of x + y and x * y
    return f"{name}" if parts[0] in ("keras", "tf_keras") and is_layer else f"{module}.{name}"


def _activation(call: Call) -> None:
    activation = call.config.get("activation") or "linear"
    if isinstance(activation, dict):
        call.x = Call(activation, [], [call.x], call.version, call.nodes).output()
    else:
        _ACTIVATIONS[activation](call)


def _nothing(call: Call) -> None:
    pass


def _hard_sigmoid(call: Call) -> None:
    if call.version >= 3:
        call.add("hardsigmoid")
    else:
        call.affine(0.2, 0.5)
        call.add("clamp", low=0.0, high=1.0)


def _selu(call: Call) -> None:
    call.add("elu", alpha=1.6732632423543772)
    call.affine(1.0507009873554805)


def _relu(call: Call) -> None:
    slope, most = call.config.get("negative_slope"), call.config.get("max_value")
    if slope:
        call.add("leaky_relu", negative_slope=slope)
        if most is not None:
            call.add("clamp", low=float(np.finfo(np.float32).min), high=most)
    elif most in (None, 6):
        call.add("relu6" if most else "relu")
    else:
        call.add("clamp", low=0.0, high=most)


def _leaky_relu(call: Call) -> None:
    slope = call.config.get("negative_slope", call.config.get("alpha", 0.3))  # alpha in Keras 2
    call.add("leaky_relu", negative_slope=slope)


def _softmax(call: Call) -> None:
    call.add("softmax", axis=_one_axis(call))


def _one_axis(call: Call) -> int:
    if len(axes := call.axes()) != 1:
        raise UnsupportedError("along several axes")
    if not axes[0]:
        raise UnsupportedError("along the batch axis")
    return axes[0]


def _dense(call: Call) -> None:
    units = call.config["units"]
    weight = Constant(call.take(call.x.shape[-1], units).T)
    call.add("dense", weight=weight, bias=call.take_if("use_bias", units))
    _activation(call)


def _window(call: Call, dims: int) -> tuple[Shape, int, dict[str, Any]]:
    """The kernel's size, the input's channels, and what every convolution takes."""
    call.spatial_axes(dims)
    window = {
        "channel_axis": call.channel_axis,
        "stride": call.sizes("strides", dims, 1),
        "dilation": call.sizes("dilation_rate", dims, 1),
    }
    return call.sizes("kernel_size", dims), call.x.shape[call.channel_axis], window


def _filters(kernel: Array) -> Constant:
    return Constant(np.moveaxis(kernel, (-1, -2), (0, 1)))


def _convolve(call: Call, kernel: Array, bias: Constant | None, window: dict[str, Any]) -> None:
    padding = call.config["padding"]
    if padding == "causal":
        (axis,), padding = call.spatial_axes(1), "valid"
        call.pad({axis: (window["dilation"][0] * (len(kernel) - 1), 0)})
    call.add("convolution", weight=_filters(kernel), bias=bias, padding=padding, **window)


def _convolution(dims: int, call: Call) -> None:
    (size, channels, window), filters = _window(call, dims), call.config["filters"]
    kernel = call.take(*size, channels // call.config.get("groups", 1), filters)
    _convolve(call, kernel, call.take_if("use_bias", filters), window)
    _activation(call)


def _depthwise_kernel(call: Call, size: Shape, channels: int) -> Array:
    return call.take(*size, channels, call.config.get("depth_multiplier", 1)).reshape(*size, 1, -1)


def _depthwise(dims: int, call: Call) -> None:
    size, channels, window = _window(call, dims)
    kernel = _depthwise_kernel(call, size, channels)
    _convolve(call, kernel, call.take_if("use_bias", kernel.shape[-1]), window)
    _activation(call)


def _separable(dims: int, call: Call) -> None:
    (size, channels, window), filters = _window(call, dims), call.config["filters"]
    _convolve(call, kernel := _depthwise_kernel(call, size, channels), None, window)
    weight = _filters(call.take(*[1] * dims, kernel.shape[-1], filters))
    bias = call.take_if("use_bias", filters)
    pointwise = {"stride": (1,) * dims, "dilation": (1,) * dims, "padding": "valid"}
    call.add("convolution", weight=weight, bias=bias, **window | pointwise)
    _activation(call)


def _transposed(dims: int, call: Call) -> None:
    (size, channels, window), filters = _window(call, dims), call.config["filters"]
    same = {"same": True, "valid": False}[call.config["padding"]]
    given = call.config.get("output_padding")
    given = given if isinstance(given, list) else [given] * dims
    # How many positions Keras's result has fewer than all that the windows reach.
    fewer = []
    for k, stride, d, more in zip(size, window["stride"], window["dilation"], given, strict=True):
        span = d * (k - 1) + 1
        if more is None:
            fewer.append(span - stride if same else min(span - stride, 0))
        else:
            fewer.append(same * (span - span % 2) - more)
    call.add(
        "transposed_convolution",
        weight=_filters(call.take(*size, filters, channels)),
        bias=call.take_if("use_bias", filters),
        padding=tuple(max(n, 0) // 2 for n in fewer),
        output_padding=tuple(max(-n, 0) for n in fewer),
        **window,
    )
    call.crop({a: (0, max(n, 0) % 2) for a, n in zip(call.spatial_axes(dims), fewer, strict=True)})
    _activation(call)


def _pool(op: str, dims: int, call: Call) -> None:
    call.spatial_axes(dims)
    size = call.sizes("pool_size", dims)
    window = {"stride": call.sizes("strides", dims, size), "padding": call.config["padding"]}
    call.add(op, channel_axis=call.channel_axis, kernel_size=size, **window)


def _global_pool(op: str, dims: int, call: Call) -> None:
    call.add(op, axes=list(call.spatial_axes(dims)), keep_axes=bool(call.config.get("keepdims")))


def _sides(call: Call, name: str, dims: int) -> dict[int, Sequence[int]]:
    amounts = np.array(call.config[name]).astype(np.int64, casting="safe")
    if dims == 2 and amounts.ndim == 1:
        amounts = amounts[:, None]
    return dict(
        zip(call.spatial_axes(dims), np.broadcast_to(amounts, (dims, 2)).tolist(), strict=True)
    )


def _zero_padding(dims: int, call: Call) -> None:
    call.pad(_sides(call, "padding", dims))


def _cropping(dims: int, call: Call) -> None:
    call.crop(_sides(call, "cropping", dims))


def _upsampling(dims: int, call: Call) -> None:
    call.spatial_axes(dims)
    call.add("upsample", channel_axis=call.channel_axis, factors=call.sizes("size", dims))


def _spatial_dropout(dims: int, call: Call) -> None:
    call.spatial_axes(dims)
    call.add("dropout", p=call.config["rate"], channel_axis=call.channel_axis)


def _batch_norm(call: Call) -> None:
    channels = call.x.shape[axis := _one_axis(call)]
    call.add(
        "batch_norm",
        channel_axis=axis,
        weight=call.take_if("scale", channels),
        bias=call.take_if("center", channels),
        mean=Constant(call.take(channels)),
        variance=Constant(call.take(channels)),
        eps=real_number("epsilon", call.config.get("epsilon", 1e-3)),
        momentum=1 - call.config.get("momentum", 0.99),  # Keras names the share that is kept
    )


def _layer_norm(call: Call) -> None:
    shape = [call.x.shape[axis] for axis in call.axes()]
    weight, bias = call.take_if("scale", *shape), call.take_if("center", *shape)
    eps = call.config.get("epsilon", 1e-3)
    call.add("layer_norm", axes=call.axes(), weight=weight, bias=bias, eps=eps)


def _normalization(call: Call) -> None:
    kept = [call.x.shape[axis] for axis in call.axes()]
    if call.config.get("mean") is None:
        statistics = [call.take(*kept), call.take(*kept)]
        call.take()  # the count of samples
    else:
        statistics = [np.array(call.config[key], np.float32) for key in ("mean", "variance")]
    shape = [size if axis in call.axes() else 1 for axis, size in enumerate(call.x.shape)]
    mean, variance = (np.broadcast_to(part, kept).reshape(shape) for part in statistics)
    if not (variance >= 0).all():
        raise FileFormatError("it has a negative variance")
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    if call.config.get("invert"):
        call.affine(deviation, mean)
    else:  # in one step, a small deviation would magnify the rounding of the mean
        call.affine(shift=-mean)
        call.affine(1 / deviation)


def _flatten(call: Call) -> None:
    if call.channel_axis == 1:  # Keras flattens with the channels last
        call.add("transpose", order=[0, *range(2, len(call.x.shape)), 1])
    call.add("reshape", shape=(1, math.prod(call.x.shape)))


def _reshape(call: Call) -> None:
    target = call.config["target_shape"]
    rest = math.prod(call.x.shape) // math.prod(int(size) for size in target if size != -1)
    shape = checked_shape("target_shape", [rest if size == -1 else size for size in target])
    call.add("reshape", shape=(1, *shape))


def _operands(call: Call) -> list[Value]:
    check_limit("operands of one operator", 1 + len(call.others))
    operands, call.others = [call.x, *call.others], []
    return operands


def _merge(op: str, call: Call) -> None:
    operands, aligned = _operands(call), []
    rank = max(len(operand.shape) for operand in operands)
    for operand in operands:
        call.x = operand
        if missing := rank - len(operand.shape):
            call.add("reshape", shape=(1,) * missing + operand.shape)
        aligned.append(call.x)
    call.x = aligned[0]
    for operand in aligned[1:]:
        call.put(op, [call.x, operand], np.broadcast_shapes(call.x.shape, operand.shape), {})


def _subtract(call: Call) -> None:
    first, call.x = _operands(call)
    call.affine(-1)
    call.others = [first]
    _merge("add", call)


def _average(call: Call) -> None:
    count = 1 + len(call.others)
    _merge("add", call)
    call.affine(1 / count)


def _concatenate(call: Call) -> None:
    axis, operands = _one_axis(call), _operands(call)
    shape = list(call.x.shape)
    shape[axis] = sum(operand.shape[axis] for operand in operands)
    if len(operands) > 1:
        call.put("concatenate", operands, tuple(shape), {"axis": axis})


def _direction(call: Call, cell: str, config: dict[str, Any]) -> dict[str, Constant | None]:
    units, gates = config["units"], _GATES[cell]

    def take(*leading: int) -> Array:
        by_gate = call.take(*leading, len(gates) * units).reshape(*leading, len(gates), units)
        return by_gate[..., gates, :].reshape(*leading, -1)

    weights = {"weight_ih": take(call.x.shape[-1]).T, "weight_hh": take(units).T}
    if config.get("use_bias", True) and cell == "GRU":
        weights["bias_ih"], weights["bias_hh"] = take(2)
    elif config.get("use_bias", True):
        weights["bias_ih"] = take()
    return {"bias_ih": None, "bias_hh": None} | {k: Constant(w) for k, w in weights.items()}


def _recur(call: Call, cell: str, configs: list[dict[str, Any]]) -> None:
    call.spatial_axes(1)
    directions = [_direction(call, cell, config) for config in configs]
    last_only = not configs[0].get("return_sequences")
    call.add("recurrent", cell=cell.lower(), directions=directions, last_only=last_only)


def _bidirectional(call: Call) -> None:
    layers = _directions_of(call.config)
    if len({(kind_of(layer), layer["config"]["units"]) for layer in layers}) > 1:
        raise UnsupportedError("with directions that differ")
    _recur(call, kind_of(layers[0]), [layer["config"] for layer in layers])


def _directions_of(config: dict[str, Any]) -> list[Entry]:
    """Both as layers that go forwards."""
    forward = config["layer"]
    if not (backward := config.get("backward_layer")):
        return [forward, forward]
    turned = {"go_backwards": not backward["config"].get("go_backwards")}
    return [forward, backward | {"config": backward["config"] | turned}]


#: For each of PyTorch's gates, its place among Keras's.
_GATES = {"GRU": [1, 0, 2], "LSTM": [0, 1, 2, 3]}

_ACTIVATIONS: dict[str, Callable[[Call], None]] = {
    **{op: partial(Call.add, op=op) for op in ("mish", "relu", "relu6", "sigmoid", "silu", "tanh")},
    **{op: partial(Call.add, op=op, axis=-1) for op in ("softmax", "log_softmax")},
    "elu": partial(Call.add, op="elu", alpha=1.0),
    "gelu": partial(Call.add, op="gelu", approximate="none"),
    "hard_sigmoid": _hard_sigmoid,
    "hard_silu": partial(Call.add, op="hardswish"),
    "hard_swish": partial(Call.add, op="hardswish"),
    "hard_tanh": partial(Call.add, op="clamp", low=-1.0, high=1.0),
    "leaky_relu": partial(Call.add, op="leaky_relu", negative_slope=0.2),
    "linear": _nothing,
    "selu": _selu,
    "swish": partial(Call.add, op="silu"),
}
_BY_DIMS: dict[str, Callable[..., None]] = {
    "AveragePooling{}D": partial(_pool, "average_pool"),
    "Conv{}D": _convolution,
    "Conv{}DTranspose": _transposed,
    "Cropping{}D": _cropping,
    "DepthwiseConv{}D": _depthwise,
    "GlobalAveragePooling{}D": partial(_global_pool, "mean"),
    "GlobalMaxPooling{}D": partial(_global_pool, "maximum"),
    "MaxPooling{}D": partial(_pool, "max_pool"),
    "SeparableConv{}D": _separable,
    "SpatialDropout{}D": _spatial_dropout,
    "UpSampling{}D": _upsampling,
    "ZeroPadding{}D": _zero_padding,
}
#: These change nothing in a prediction.
_FOR_TRAINING = ("ActivityRegularization", "AlphaDropout", "GaussianDropout", "GaussianNoise")
READERS: dict[str, Callable[[Call], None]] = {
    **{name.format(n): partial(read, n) for name, read in _BY_DIMS.items() for n in (1, 2)},
    **dict.fromkeys(("Identity", "InputLayer", *_FOR_TRAINING), _nothing),
    **dict.fromkeys(_GATES, lambda call: _recur(call, call.kind, [call.config])),
    "Activation": _activation,
    "Add": partial(_merge, "add"),
    "Average": _average,
    "BatchNormalization": _batch_norm,
    "Bidirectional": _bidirectional,
    "Concatenate": _concatenate,
    "Dense": _dense,
    "Dropout": lambda call: call.add("dropout", p=call.config["rate"]),
    "ELU": lambda call: call.add("elu", alpha=call.config.get("alpha", 1.0)),
    "Flatten": _flatten,
    "LayerNormalization": _layer_norm,
    "LeakyReLU": _leaky_relu,
    "Multiply": partial(_merge, "multiply"),
    "Normalization": _normalization,
    "Permute": lambda call: call.add("transpose", order=[0, *call.config["dims"]]),
    "ReLU": _relu,
    "Rescaling": lambda call: call.affine(call.config["scale"], call.config.get("offset", 0)),
    "Reshape": _reshape,
    "Softmax": _softmax,
    "Subtract": _subtract,
}

#: The one value that an option may have, in whichever layer has it.
_ONLY = {
    "go_backwards": False,
    "interpolation": "nearest",
    "merge_mode": "concat",
    "noise_shape": None,
    "recurrent_activation": "sigmoid",
    "renorm": False,
    "reset_after": True,
    "return_state": False,
    "rms_scaling": False,
    "stateful": False,
    "threshold": 0,
    "time_major": False,
}
_FLOATS = ("float16", "float32", "float64", "bfloat16", "mixed_float16", "mixed_bfloat16")


def lacking_in(entry: Entry) -> Iterator[str]:
    """All that can be told without the shape of the layer's input."""
    kind, config = kind_of(entry), entry["config"]
    if kind not in READERS:
        yield kind
        return
    only = _ONLY | ({"activation": "tanh"} if kind in _GATES else {})
    if kind == "GRU":  # files from before this option have the other kind
        config = {"reset_after": False} | config
    for name, value in only.items():
        if config.get(name, value) != value:
            yield f"{kind} with {name}={config[name]!r}"
    policy = config.get("dtype") or "float32"
    if isinstance(policy, dict):
        policy = policy["config"].get("name") or policy["class_name"]
    if policy not in _FLOATS and kind != "InputLayer":
        yield f"{kind} with dtype={policy!r}"
    activation = config.get("activation") or "linear"
    if isinstance(activation, dict) and isinstance(activation["config"], dict):
        yield from lacking_in(activation)
    elif isinstance(activation, dict):
        yield f"the custom activation {activation['config']}"
    elif activation not in _ACTIVATIONS and kind not in _GATES:
        yield f"the activation {activation}"
    for layer in _directions_of(config) if kind == "Bidirectional" else ():
        yield from lacking_in(layer) if kind_of(layer) in _GATES else [kind_of(layer)]


def left_out_of(entry: Entry) -> Iterator[str]:
    """The noise that Keras would add in training, and packgrad does not."""
    kind, config = kind_of(entry), entry["config"]
    if kind in _FOR_TRAINING:
        yield kind
    yield from (f"{kind}'s {name}" for name in ("dropout", "recurrent_dropout") if config.get(name))
    for layer in _directions_of(config) if kind == "Bidirectional" else ():
        yield from left_out_of(layer)
