"""Dropout."""

from packgrad.core.checks import real_number
from packgrad.core.kernels.elementwise import Drop
from packgrad.layers._common import ALL_ARITHMETICS
from packgrad.registry import Layer, Tape, Wire


class Dropout(Layer):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).

    It keeps no mask: backward computes the same hash again.
    """

    capabilities = ALL_ARITHMETICS
    torch_counterpart = "torch.nn.Dropout"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p = real_number("p", p, most=1)

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        if tape.training:
            tape.write(Drop(real_number("p", self.p, most=1)), [x], y)
        else:
            tape.view(x, y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        if dx is not None:
            tape.write(Drop(self.p), [dy], dx)
