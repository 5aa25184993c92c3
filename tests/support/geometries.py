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
        layer = getattr(pg.layers, self.name)(**self.args)
        model = pg.Sequential(layer, input_shape=self.shape)
        model.set_precision(grad_rounding="half_away", **precision)
        for parameter in layer.parameters().values():
            parameter.value = rng.standard_normal(parameter.shape, np.float32)
        x = rng.standard_normal((1, *self.shape), np.float32)
        return layer, x, rng.standard_normal((1, *model.output_shape), np.float32)


def padding_of(args, length):
    """The zeros before and after the input."""
    padding, stride = args["padding"], args["stride"]
    if padding != "same":
        return (0, 0) if padding == "valid" else (padding, padding)
    span = args.get("dilation", 1) * (args["kernel_size"] - 1) + 1
    total = max(0, (length - 1) // stride * stride + span - length)
    return total // 2, total - total // 2


# Kernels change course at whole vectors, and at tiles of two and three of them.
widths = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 65, 130])
channels = st.sampled_from([1, 1, 2, 3, 4, 5, 7, 8, 9, 17])
kernels = st.sampled_from([1, 2, 2, 3, 3, 4, 5, 8, 9, 17])
strides = st.sampled_from([1, 1, 1, 2, 2, 3, 4, 7])
dilations = st.sampled_from([1, 1, 1, 2, 3, 5])
leading_axes = st.lists(st.integers(1, 5), max_size=2).map(tuple)


@st.composite
def _windows(draw, dilations, widest_padding):
    """Arguments and an input length that give an output of about one of `widths`."""
    kernel, stride, dilation = draw(kernels), draw(strides), draw(dilations)
    span = dilation * (kernel - 1) + 1
    padding = draw(st.sampled_from(["same", "valid"]) | st.integers(0, widest_padding(span)))
    length = (draw(widths) - 1) * stride + 1 + draw(st.integers(0, stride - 1))
    if padding != "same":
        length += span - 1 - (0 if padding == "valid" else 2 * padding)
    args = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    return args, max(length, 1)


@st.composite
def _filters(draw):
    groups = draw(st.sampled_from([1, 1, 1, 2, 3, 8]))
    inputs, outputs = draw(st.tuples(channels, channels) | st.sampled_from([(1, 1), (1, 2)]))
    sizes = {"in_channels": groups * inputs, "out_channels": groups * outputs}
    return sizes | {"groups": groups, "bias": draw(st.booleans())}


@st.composite
def _conv(draw):
    (window, length), filters = draw(_windows(dilations, lambda span: span + 2)), draw(_filters())
    return window | filters, (filters["in_channels"], length)


@st.composite
def _conv_transpose(draw):
    kernel, stride, dilation, length = draw(kernels), draw(strides), draw(dilations), draw(widths)
    extra = draw(st.integers(0, max(stride, dilation) - 1))
    unpadded = (length - 1) * stride + dilation * (kernel - 1) + 1
    args = draw(_filters()) | {"kernel_size": kernel, "stride": stride, "dilation": dilation}
    args |= {"output_padding": extra, "padding": draw(st.integers(0, min(9, (unpadded - 1) // 2)))}
    return args, (args["in_channels"], length)


@st.composite
def _max_pool(draw):
    args, length = draw(_windows(dilations, lambda span: span // 2))
    # Taps further apart than the input is long could miss it altogether.
    return args, (draw(channels), max(length, args["dilation"]))


@st.composite
def _avg_pool(draw):
    args, length = draw(_windows(st.just(1), lambda span: span // 2))
    del args["dilation"]
    return args, (draw(channels), length)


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


def _any_shape(**args):
    return st.builds(lambda leading, width: (args, (*leading, width)), leading_axes, widths)


_GEOMETRIES = {
    "AdaptiveAvgPool1d": st.tuples(
        st.fixed_dictionaries({"output_size": widths}), st.tuples(channels, widths)
    ),
    "AvgPool1d": _avg_pool(),
    "Conv1d": _conv(),
    "ConvTranspose1d": _conv_transpose(),
    "Dropout": _any_shape(p=0.0),
    "Flatten": _any_shape(),
    "GroupNorm": _group_norm(),
    "LayerNorm": _layer_norm(),
    "Linear": _linear(),
    "MaxPool1d": _max_pool(),
    "Quantization": _any_shape(),
    "ReLU": _any_shape(),
    "Softmax": _any_shape(dim=-1),
}
LAYERS = list(_GEOMETRIES)
PRODUCTS = ["Linear", "Conv1d", "ConvTranspose1d"]
NORMS = ["LayerNorm", "GroupNorm"]
POOLS = ["MaxPool1d", "AvgPool1d", "AdaptiveAvgPool1d"]


def cases(name):
    return st.builds(
        lambda geometry, seed: Case(name, *geometry, seed), _GEOMETRIES[name], st.integers(0, 999)
    )


def convolution(name, inputs, outputs, kernel_size, length, **args):
    sizes = {"in_channels": inputs, "out_channels": outputs, "kernel_size": kernel_size}
    return Case(name, sizes | {"stride": 1, "padding": 0} | args, (inputs, length))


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
]
