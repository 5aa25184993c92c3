"""The smooth activations of portable/kernels/curves.h."""

from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernel import ElementwiseKernel
from packgrad.core.tiles import ELEMENTWISE

_CURVES = ("sigmoid", "tanh", "gelu", "gelu_tanh")  # in the order of the header's enum


class Curve(ElementwiseKernel):
    """(x)"""

    def __init__(self, name: str) -> None:
        super().__init__(1)
        curve = {"curve": _CURVES.index(name)}
        self.c_counterpart = BuiltIn(
            "curves", "pg_curve_forward", "pg_activation", curve, tiles=ELEMENTWISE
        )


class CurveGrad(ElementwiseKernel):
    """(dy, y) for sigmoid and tanh, and (dy, x) for GELU."""

    def __init__(self, name: str) -> None:
        super().__init__(2)
        curve = {"curve": _CURVES.index(name)}
        self.c_counterpart = BuiltIn(
            "curves", "pg_curve_grad", "pg_activation", curve, tiles=ELEMENTWISE
        )
