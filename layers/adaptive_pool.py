"""Average pooling to a fixed size."""

from typing import ClassVar

from packgrad.core.checks import Shape
from packgrad.core.kernels import pool
from packgrad.core.kernels.geometry import Axis
from packgrad.layers._common import ALL_ARITHMETICS, Sizes, expect_channels, per_axis
from packgrad.registry import Layer, Tape, Wire


class AdaptiveAvgPool(Layer):
    """Of O windows over L positions, window o spans floor(o*L/O) up to ceil((o+1)*L/O)."""

    capabilities = ALL_ARITHMETICS
    keeps_scale = True
    dims: ClassVar[int]

    def __init__(self, output_size: Sizes) -> None:
        super().__init__()
        self.output_size = per_axis("output_size", output_size, self.dims)

    def output_shape(self, shape: Shape) -> Shape:
        expect_channels(shape, self.dims)
        return (shape[0], *self.output_size)

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        tape.write(pool.AvgPool(x.shape[0], self._axes(x), adaptive=True), [x], y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        if dx is not None:
            tape.write(pool.AvgPoolGrad(x.shape[0], self._axes(x), adaptive=True), [dy], dx)

    def _axes(self, x: Wire) -> list[Axis]:
        if set(self.output_size) == {1}:  # one window, which is contiguous
            return [Axis(x.size // x.shape[0], 1)]
        return list(map(Axis, x.shape[1:], self.output_size))


class AdaptiveAvgPool1d(AdaptiveAvgPool):
    """Adaptive average pooling over [channels, length]."""

    dims = 1
    torch_counterpart = "torch.nn.AdaptiveAvgPool1d"


class AdaptiveAvgPool2d(AdaptiveAvgPool):
    """Adaptive average pooling over [channels, height, width]."""

    dims = 2
    torch_counterpart = "torch.nn.AdaptiveAvgPool2d"
