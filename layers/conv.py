"""Convolutions."""

import math

from packgrad.core.checks import Shape, flag, whole_number
from packgrad.core.errors import ShapeError
from packgrad.core.kernels import conv
from packgrad.core.kernels.linear import ChannelSums
from packgrad.layers._common import (
    PACKED_GRADIENTS,
    Sizes,
    expect_channels,
    only,
    present,
    uniform,
)
from packgrad.layers._windows import Windowed
from packgrad.registry import Tape, Wire


class Convolution(Windowed):
    """The weight is [out_channels, in_channels / groups, *kernel_size]."""

    capabilities = PACKED_GRADIENTS

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        only("padding_mode", padding_mode, "zeros")
        self.in_channels = whole_number("in_channels", in_channels)
        self.out_channels = whole_number("out_channels", out_channels)
        self.groups = whole_number("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ShapeError(
                f"groups={groups} must divide both in_channels={in_channels} and "
                f"out_channels={out_channels}"
            )
        shape = self.weight_shape()
        self.weight = uniform(shape, math.prod(shape[1:]))
        self.bias = uniform(out_channels, math.prod(shape[1:])) if flag("bias", bias) else None

    def weight_shape(self) -> Shape:
        return (self.out_channels, self.in_channels // self.groups, *self.kernel_size)

    def output_shape(self, shape: Shape) -> Shape:
        expect_channels(shape, self.dims, self.in_channels)
        return (self.out_channels, *(axis.out for axis in self.axes(shape)))

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        geometry = (self.in_channels, self.out_channels, self.groups, self.axes(x.shape))
        kernel = conv.ConvForward(*geometry, self.bias is not None)
        tape.write(kernel, [x, *present(self.weight, self.bias)], y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        geometry = (self.in_channels, self.out_channels, self.groups, self.axes(x.shape))
        tape.accumulate(conv.ConvWeightGrad(*geometry), [dy, x], self.weight)
        self.accumulate_bias(tape, dy)
        if dx is not None:
            tape.write(conv.ConvInputGrad(*geometry), [dy, self.weight], dx)

    def accumulate_bias(self, tape: Tape, dy: Wire) -> None:
        if self.bias is not None:
            sums = ChannelSums(1, self.out_channels, dy.size // self.out_channels)
            tape.accumulate(sums, [dy], self.bias)


class Conv1d(Convolution):
    """A convolution over [channels, length]."""

    dims = 1
