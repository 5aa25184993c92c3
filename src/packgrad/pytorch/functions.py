"""PyTorch's functions and tensor methods, as the modules that do the same."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from packgrad.core.errors import CapabilityError


def _max_pool(
    module: Callable[..., nn.Module],
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> nn.Module:
    return module(kernel_size, stride or None, padding, dilation, return_indices, ceil_mode)


def _avg_pool(
    module: Callable[..., nn.Module], kernel_size: Any, stride: Any = None, *rest: Any, **named: Any
) -> nn.Module:
    return module(kernel_size, stride or None, *rest, **named)


def _softmax(
    module: Callable[..., nn.Module], dim: Any = None, dtype: Any = None, _stacklevel: int = 0
) -> nn.Module:
    if dtype is not None:
        raise CapabilityError(f"dtype={dtype} is not supported")
    return module(dim)


def _dropout(
    module: Callable[..., nn.Module], p: float = 0.5, training: bool = True, inplace: bool = False
) -> nn.Module:
    return module(p, inplace).train(training)


#: By name, what makes the module from a function's arguments after the first.
MODULES: dict[str, Callable[..., nn.Module]] = {
    "adaptive_avg_pool1d": nn.AdaptiveAvgPool1d,
    "adaptive_avg_pool2d": nn.AdaptiveAvgPool2d,
    "adaptive_max_pool1d": nn.AdaptiveMaxPool1d,
    "adaptive_max_pool2d": nn.AdaptiveMaxPool2d,
    "avg_pool1d": partial(_avg_pool, nn.AvgPool1d),
    "avg_pool2d": partial(_avg_pool, nn.AvgPool2d),
    "dropout": partial(_dropout, nn.Dropout),
    "dropout1d": partial(_dropout, nn.Dropout1d),
    "dropout2d": partial(_dropout, nn.Dropout2d),
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "hardsigmoid": nn.Hardsigmoid,
    "hardswish": nn.Hardswish,
    "hardtanh": nn.Hardtanh,
    "leaky_relu": nn.LeakyReLU,
    "log_softmax": partial(_softmax, nn.LogSoftmax),
    "max_pool1d": partial(_max_pool, nn.MaxPool1d),
    "max_pool2d": partial(_max_pool, nn.MaxPool2d),
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "sigmoid": nn.Sigmoid,
    "silu": nn.SiLU,
    "softmax": partial(_softmax, nn.Softmax),
    "tanh": nn.Tanh,
}
#: These treat all axes but the last alike, so the samples may lie along any of those.
ALONG_THE_LAST_AXIS = {
    *(nn.Linear, nn.Dropout, nn.ELU, nn.GELU, nn.Hardsigmoid, nn.Hardswish, nn.Hardtanh),
    *(nn.LeakyReLU, nn.Mish, nn.ReLU, nn.ReLU6, nn.Sigmoid, nn.SiLU, nn.Tanh),
}
