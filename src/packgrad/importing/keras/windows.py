"""Keras's layers for sequences and images: convolutions, pools, padding and the like."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from packgrad.core.checks import Shape
from packgrad.importing.graph import Constant
from packgrad.importing.keras.activations import activate
from packgrad.importing.keras.call import Call
from packgrad.importing.keras.file import Array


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
    activate(call)


def _depthwise_kernel(call: Call, size: Shape, channels: int) -> Array:
    return call.take(*size, channels, call.config.get("depth_multiplier", 1)).reshape(*size, 1, -1)


def _depthwise(dims: int, call: Call) -> None:
    size, channels, window = _window(call, dims)
    kernel = _depthwise_kernel(call, size, channels)
    _convolve(call, kernel, call.take_if("use_bias", kernel.shape[-1]), window)
    activate(call)


def _separable(dims: int, call: Call) -> None:
    (size, channels, window), filters = _window(call, dims), call.config["filters"]
    _convolve(call, kernel := _depthwise_kernel(call, size, channels), None, window)
    weight = _filters(call.take(*[1] * dims, kernel.shape[-1], filters))
    bias = call.take_if("use_bias", filters)
    pointwise = {"stride": (1,) * dims, "dilation": (1,) * dims, "padding": "valid"}
    call.add("convolution", weight=weight, bias=bias, **window | pointwise)
    activate(call)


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
    activate(call)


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
READERS: dict[str, Callable[[Call], None]] = {
    name.format(dims): partial(read, dims) for name, read in _BY_DIMS.items() for dims in (1, 2)
}
