"""Normalization within one sample."""

import math
from typing import NamedTuple

from packgrad.core import identity
from packgrad.core.checks import Shape, checked_shape, flag, real_number, whole_number
from packgrad.core.errors import ShapeError
from packgrad.core.kernels import norm
from packgrad.core.kernels.linear import ChannelSums
from packgrad.layers._common import PACKED_GRADIENTS, Sizes, constant, present
from packgrad.registry import Layer, Tape, Wire


class Layout(NamedTuple):
    """Blocks of `length` elements are normalized. Element e has feature `e // inner % features`."""

    blocks: int
    length: int
    inner: int
    features: int


class Norm(Layer):
    """y = weight * (x - mean) / sqrt(variance + eps) + bias"""

    capabilities = PACKED_GRADIENTS

    def __init__(self, shape: Sizes, eps: float, affine: bool, bias: bool) -> None:
        super().__init__()
        self.eps = real_number("eps", eps)
        self.weight = constant(shape, 1) if affine else None
        self.bias = constant(shape, 0) if affine and bias else None

    def layout(self, x: Wire) -> Layout:
        raise NotImplementedError

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        layout = self.layout(x)
        stats = tape.wire("stats", 2 * layout.blocks, opaque=True)
        tape.write(norm.NormStats(layout, self.eps), [x], stats)
        kernel = norm.NormForward(layout, self.weight is not None, self.bias is not None)
        tape.write(kernel, [x, *present(self.weight, self.bias), stats], y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        layout = self.layout(x)
        stats = tape.wire("stats", 2 * layout.blocks, opaque=True)
        outer = x.size // (layout.features * layout.inner)
        for name, parameter, kernel, operands in (
            ("weight", self.weight, norm.NormWeightGrad(layout), [dy, x, stats]),
            ("bias", self.bias, ChannelSums(outer, layout.features, layout.inner), [dy]),
        ):
            if parameter is not None:
                # Summed in float32 scratch, then delivered in the gradient's own format and mode.
                sums = tape.wire(f"{name} sums", parameter.shape, shared=True)
                arithmetic = self.precision.of_parameter(name).grad_arithmetic
                tape.write(kernel, operands, sums, arithmetic=arithmetic)
                tape.accumulate(identity, [sums], parameter, arithmetic="float32")
        if dx is not None:
            input_grad = norm.NormInputGrad(layout, self.weight is not None)
            tape.write(input_grad, [dy, x, stats, *present(self.weight)], dx)


class LayerNorm(Norm):
    """Normalizes over the last axes, which have `normalized_shape`, as do weight and bias."""

    torch_counterpart = "torch.nn.LayerNorm"

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape = checked_shape("normalized_shape", normalized_shape)
        affine = flag("elementwise_affine", elementwise_affine)
        super().__init__(self.normalized_shape, eps, affine, flag("bias", bias))

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-len(self.normalized_shape) :] != self.normalized_shape:
            raise ShapeError(f"its last axes must be {self.normalized_shape}")
        return shape

    def layout(self, x: Wire) -> Layout:
        count = math.prod(self.normalized_shape)
        return Layout(x.size // count, count, 1, count)


class GroupNorm(Norm):
    """Normalizes each of `num_groups` runs of channels. Weight and bias are per channel."""

    torch_counterpart = "torch.nn.GroupNorm"

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        self.num_groups = whole_number("num_groups", num_groups)
        self.num_channels = whole_number("num_channels", num_channels)
        if num_channels % num_groups:
            raise ShapeError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        super().__init__(num_channels, eps, flag("affine", affine), bias=True)

    def output_shape(self, shape: Shape) -> Shape:
        if shape[:1] != (self.num_channels,):
            raise ShapeError(f"it takes {self.num_channels} channels on the first axis")
        return shape

    def layout(self, x: Wire) -> Layout:
        groups, channels = self.num_groups, self.num_channels
        return Layout(groups, x.size // groups, x.size // channels, channels)
