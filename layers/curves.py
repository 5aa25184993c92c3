"""Smooth activations. In integer arithmetic they compute in float, on the staged codes' values."""

from typing import ClassVar

from packgrad.core.checks import one_of
from packgrad.core.kernels.curves import Curve, CurveGrad
from packgrad.layers._common import ALL_ARITHMETICS
from packgrad.registry import Layer, Tape, Wire


class Smooth(Layer):
    capabilities = ALL_ARITHMETICS
    curve: str
    #: Backward needs only the output, which the next layer often keeps anyway.
    slope_from_output: ClassVar[bool] = True

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        tape.write(Curve(self.curve), [x], y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        if dx is not None:
            tape.write(CurveGrad(self.curve), [dy, y if self.slope_from_output else x], dx)


class Sigmoid(Smooth):
    """1 / (1 + exp(-x))"""

    torch_counterpart = "torch.nn.Sigmoid"
    curve = "sigmoid"
    gives_fractions = True


class Tanh(Smooth):
    """tanh(x)"""

    torch_counterpart = "torch.nn.Tanh"
    curve = "tanh"


class GELU(Smooth):
    """x times the normal distribution function of x, exact or with `approximate="tanh"`."""

    torch_counterpart = "torch.nn.GELU"
    slope_from_output = False

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = one_of("approximation", approximate, ("none", "tanh"))
        self.curve = "gelu_tanh" if approximate == "tanh" else "gelu"
