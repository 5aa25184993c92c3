"""A change of format between layers."""

from packgrad.layers._common import ALL_ARITHMETICS
from packgrad.registry import Layer, Tape, Wire


class Quantization(Layer):
    """Only converts: its input to its `wires` format, and the gradient to its `grad_wires`."""

    capabilities = ALL_ARITHMETICS
    torch_counterpart = "torch.nn.Identity"

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        tape.convert(x, y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        if dx is not None:
            tape.convert(dy, dx)
