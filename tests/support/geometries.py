"""Hypothesis strategies for every layer: its arguments, and a sample shape that it takes."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import packgrad as pg


class Case(NamedTuple):
    name: str
    args: dict
    shape: tuple
    seed: int = 0

    def build(self, **precision):
        """The layer with random parameters, and a random x and dy for it."""
        rng = np.random.default_rng(self.seed)
        kind = getattr(pg.layers, self.name)
        layer = kind(*self.args.values()) if self.name in MOVES else kind(**self.args)
        model = pg.Sequential(layer, input_shape=self.shape)
        model.set_precision(grad_rounding="half_away", **precision)
        for parameter in layer.parameters().values():
            values = rng.standard_normal(parameter.shape, np.float32)
            parameter.value = np.abs(values) + 0.5 if parameter.statistic else values
        x = rng.standard_normal((1, *self.shape), np.float32)
        return layer, x, rng.standard_normal((1, *model.output_shape), np.float32)


def along(args, axis):
    """The arguments of one axis of a layer that has a pair for some of them."""
    return {key: value[axis] if isinstance(value, tuple) else value for key, value in args.items()}


def padding_of(args, length):
    """The zeros before and after the input, on one axis."""
    padding, stride = args["padding"], args["stride"]
    if padding != "same":
        return (0, 0) if padding == "valid" else (padding, padding)
    span = args.get("dilation", 1) * (args["kernel_size"] - 1) + 1
    total = max(0, (length - 1) // stride * stride + span - length)
    return total // 2, total - total // 2


# Kernels change course at whole vectors, and at tiles of two and three of them.
widths = st.sampled_from(
    [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 65, 130]
)
channels = st.sampled_from([1, 1, 2, 3, 4, 5, 7, 8, 9, 17])
kernels = st.sampled_from([1, 2, 2, 3, 3, 4, 5, 8, 9, 17])
strides = st.sampled_from([1, 1, 1, 2, 2, 3, 4, 7])
dilations = st.sampled_from([1, 1, 1, 2, 3, 5])
plane_widths = st.sampled_from([1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 25, 33])
heights = st.sampled_from([1, 2, 3, 4, 5, 9])
plane_kernels = st.sampled_from([1, 2, 3, 3, 4, 5])
plane_strides = st.sampled_from([1, 1, 2, 3])
#: Kernel size, stride and dilation.
usual_windows = st.sampled_from([(1, 1, 1), (1, 2, 1), (2, 2, 1), (3, 1, 1), (3, 2, 1)])
leading_axes = st.lists(st.integers(1, 5), max_size=2).map(tuple)


@st.composite
def _axis(draw, kernel, stride, dilation, outputs, padding, widest_padding):
    """Arguments and an input length that give about that many outputs."""
    span = dilation * (kernel - 1) + 1
    padding = padding or draw(st.integers(0, widest_padding(span)))
    length = (outputs - 1) * stride + 1 + draw(st.integers(0, stride - 1))
    if padding != "same":
        length += span - 1 - (0 if padding == "valid" else 2 * padding)
    args = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    return args, max(length, 1)


@st.composite
def _windows(draw, dims, dilations, widest_padding):
    """Arguments and the sizes of an input, for one axis or two."""
    named = draw(st.sampled_from(["same", "valid", None, None]))
    if dims == 1:
        window = map(draw, (kernels, strides, dilations, widths))
        args, length = draw(_axis(*window, named, widest_padding))
        return args, (length,)
    window = draw(usual_windows | st.tuples(plane_kernels, plane_strides, dilations))
    other = draw(st.just(window) | st.tuples(plane_kernels, plane_strides, dilations))
    (down, height), (across, width) = (
        draw(_axis(*axis, draw(outputs), named, widest_padding))
        for axis, outputs in ((window, heights), (other, plane_widths))
    )
    args = {key: (down[key], across[key]) for key in down}
    return args | ({"padding": named} if named else {}), (height, width)


@st.composite
def _filters(draw):
    groups = draw(st.sampled_from([1, 1, 1, 2, 3, 8]))
    inputs, outputs = draw(st.tuples(channels, channels) | st.sampled_from([(1, 1), (1, 2)]))
    sizes = {"in_channels": groups * inputs, "out_channels": groups * outputs}
    return sizes | {"groups": groups, "bias": draw(st.booleans())}


@st.composite
def _conv(draw, dims):
    window, sizes = draw(_windows(dims, dilations, lambda span: span + 2))
    filters = draw(_filters())
    return window | filters, (filters["in_channels"], *sizes)


@st.composite
def _transposed_axis(draw, *window):
    kernel, stride, dilation, length = map(draw, window)
    extra = draw(st.integers(0, max(stride, dilation) - 1))
    unpadded = (length - 1) * stride + dilation * (kernel - 1) + 1
    args = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "output_padding": extra}
    return args | {"padding": draw(st.integers(0, min(9, (unpadded - 1) // 2)))}, length


@st.composite
def _conv_transpose(draw, dims):
    filters = draw(_filters())
    if dims == 1:
        args, length = draw(_transposed_axis(kernels, strides, dilations, widths))
        return filters | args, (filters["in_channels"], length)
    (down, height), (across, width) = (
        draw(_transposed_axis(plane_kernels, plane_strides, dilations, sizes))
        for sizes in (heights, plane_widths)
    )
    args = {key: (down[key], across[key]) for key in down}
    return filters | args, (filters["in_channels"], height, width)


@st.composite
def _max_pool(draw, dims):
    args, sizes = draw(_windows(dims, dilations, lambda span: span // 2))
    # Taps further apart than the input is long could miss it altogether.
    return args, (draw(channels), *np.maximum(sizes, args["dilation"]).tolist())


@st.composite
def _avg_pool(draw, dims):
    args, sizes = draw(_windows(dims, st.just(1), lambda span: span // 2))
    del args["dilation"]
    return args, (draw(channels), *sizes)


@st.composite
def _linear(draw):
    args = {"in_features": draw(widths), "out_features": draw(widths), "bias": draw(st.booleans())}
    return args, (*draw(leading_axes), args["in_features"])


@st.composite
def _layer_norm(draw):
    # Fewer elements leave a gradient that is all cancellation.
    shape = (*draw(leading_axes)[:1], draw(widths.filter(lambda width: width > 3)))
    flags = {"elementwise_affine": draw(st.booleans()), "bias": draw(st.booleans())}
    eps = draw(st.sampled_from([1e-5, 0.1]))
    return {"normalized_shape": shape, "eps": eps} | flags, (*draw(leading_axes), *shape)


@st.composite
def _group_norm(draw):
    groups, each = draw(st.integers(1, 4)), draw(channels)
    rest = draw(st.lists(widths, max_size=1) | st.lists(st.integers(1, 5), max_size=2))
    each += 3 * (each * np.prod(rest) < 4).item()
    args = {"num_groups": groups, "num_channels": groups * each, "affine": draw(st.booleans())}
    return args, (groups * each, *rest)


@st.composite
def _batch_norm(draw, *sizes):
    statistics = draw(st.sampled_from(["batch", "running"]))
    *leading, width = map(draw, sizes)
    args = {"num_features": draw(channels), "affine": draw(st.booleans()), "statistics": statistics}
    args["eps"] = draw(st.sampled_from([1e-5, 0.1]))
    return args, (args["num_features"], *leading, width + 3 * (statistics == "batch"))


def _any_shape(**args):
    return st.builds(lambda leading, width: (args, (*leading, width)), leading_axes, widths)


_GEOMETRIES = {
    "AdaptiveAvgPool1d": st.tuples(
        st.fixed_dictionaries({"output_size": widths}), st.tuples(channels, widths)
    ),
    "AdaptiveAvgPool2d": st.tuples(
        st.fixed_dictionaries({"output_size": st.just((1, 1)) | st.tuples(heights, plane_widths)}),
        st.tuples(channels, heights, plane_widths),
    ),
    "Affine": _any_shape(scale=-0.5, shift=2.0),
    "AvgPool1d": _avg_pool(1),
    "AvgPool2d": _avg_pool(2),
    # A band of one bin can all but cancel, and its logarithm then magnifies the rounding.
    "BandPowers": st.tuples(
        st.fixed_dictionaries({"bands": st.integers(1, 2)}),
        st.tuples(channels, widths.filter(lambda width: width > 30)),
    ),
    "BatchNorm1d": _batch_norm(widths),
    "BatchNorm2d": _batch_norm(heights, plane_widths),
    "Conv1d": _conv(1),
    "Conv2d": _conv(2),
    "ConvTranspose1d": _conv_transpose(1),
    "ConvTranspose2d": _conv_transpose(2),
    "Dropout": _any_shape(p=0.0),
    "Dropout1d": st.tuples(st.just({"p": 0.0}), st.tuples(channels, widths)),
    "Dropout2d": st.tuples(st.just({"p": 0.0}), st.tuples(channels, heights, plane_widths)),
    "Flatten": _any_shape(),
    "GELU": _any_shape() | _any_shape(approximate="tanh"),
    "GroupNorm": _group_norm(),
    "LayerNorm": _layer_norm(),
    "LeakyReLU": _any_shape() | _any_shape(negative_slope=-1.5),
    "Linear": _linear(),
    "MaxPool1d": _max_pool(1),
    "MaxPool2d": _max_pool(2),
    "Pad": _any_shape(padding=(2, 0), value=0.0) | _any_shape(padding=(0, 9), value=-1.5),
    "Permute": st.tuples(
        st.permutations([1, 2, 3]).map(lambda order: {"dims": (0, *order)}),
        st.tuples(channels, heights, plane_widths),
    ),
    "Quantization": _any_shape(),
    "ReLU": _any_shape(),
    "ReLU6": _any_shape(),
    "Reshape": _any_shape(shape=(1, -1)),
    "Sigmoid": _any_shape(),
    "Softmax": _any_shape(dim=-1),
    "Tanh": _any_shape(),
    "Select": st.tuples(
        st.fixed_dictionaries({"dim": st.integers(1, 3), "index": st.integers(-1, 0)}),
        st.tuples(channels, heights, plane_widths),
    ),
    "Slice": _any_shape(dim=-1, start=-5, stop=999, step=2)
    | _any_shape(dim=1, start=3, stop=None, step=-2),
    "Upsample": st.tuples(
        st.fixed_dictionaries({"scale_factor": plane_strides}),
        st.tuples(channels, widths) | st.tuples(channels, heights, plane_widths),
    ),
}
_GEOMETRIES |= {f"AdaptiveMaxPool{n}d": _GEOMETRIES[f"AdaptiveAvgPool{n}d"] for n in (1, 2)}
_GEOMETRIES |= {name: _any_shape() for name in ("Hardsigmoid", "Hardswish", "Mish", "SiLU")}
_GEOMETRIES |= {
    "ELU": _any_shape() | _any_shape(alpha=0.3),
    "Hardtanh": _any_shape() | _any_shape(min_val=-0.2, max_val=1.5),
    "LogSoftmax": _any_shape(dim=-1) | _any_shape(dim=1),
}
LAYERS = list(_GEOMETRIES)
PRODUCTS = ["Linear", "Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"]
MOVES = ["Pad", "Permute", "Reshape"]
NORMS = ["LayerNorm", "GroupNorm"]
POOLS = [name for name in LAYERS if "Pool" in name]
ACTIVATIONS = ["ReLU6", "LeakyReLU", "Sigmoid", "Tanh", "GELU"]


def cases(name):
    return st.builds(
        lambda geometry, seed: Case(name, *geometry, seed), _GEOMETRIES[name], st.integers(0, 999)
    )


def convolution(name, inputs, outputs, kernel_size, *lengths, **args):
    sizes = {"in_channels": inputs, "out_channels": outputs, "kernel_size": kernel_size}
    return Case(name, sizes | {"stride": 1, "padding": 0} | args, (inputs, *lengths))


#: Weights of several times what is staged at once, with blocks that end inside a group.
LARGE = [
    Case("Linear", {"in_features": 301, "out_features": 131}, (301,)),
    Case("Linear", {"in_features": 33, "out_features": 1001}, (5, 33)),
    Case("Linear", {"in_features": 2500, "out_features": 13}, (2, 2500)),
    *(
        convolution(name, *sizes, **args)
        for name in ("Conv1d", "ConvTranspose1d")
        for sizes, args in [
            ((67, 70, 5, 37), {"padding": 2}),
            ((105, 111, 7, 41), {"groups": 3, "stride": 2, "dilation": 2}),
            ((96, 90, 3, 7), {"groups": 2}),
            ((901, 901, 9, 20), {"groups": 901, "padding": 4}),
        ]
    ),
    convolution("Conv2d", 37, 70, 3, 5, 9, padding="same"),
    convolution("Conv2d", 131, 150, 1, 5, 5),
    convolution("Conv2d", 131, 150, 1, 5, 6, stride=2),
    convolution("Conv2d", 75, 81, (3, 4), 6, 11, groups=3, stride=(2, 1), dilation=(1, 2)),
    convolution("Conv2d", 901, 901, 3, 4, 5, groups=901, padding=1),
    convolution("Conv2d", 451, 902, 3, 5, 9, groups=451, stride=2, padding="same"),
]
