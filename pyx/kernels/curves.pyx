"""The smooth activations of portable/kernels/curves.h."""

from packgrad.core.kernel cimport OK, Call, ElementwiseKernel
from packgrad.core.simd cimport vec

from packgrad.core.counterparts import BuiltIn
from packgrad.core.tiles import ELEMENTWISE

_CURVES = ("sigmoid", "tanh", "gelu", "gelu_tanh")  # in the order of the header's enum


cdef class Curve(ElementwiseKernel):
    """(x)"""

    cdef int kind

    def __init__(self, name):
        super().__init__(1)
        self.kind = _CURVES.index(name)
        self.c_counterpart = BuiltIn(
            "curves", "pg_curve_forward", "pg_activation", {"curve": self.kind}, tiles=ELEMENTWISE
        )

    cdef int run(self, Call* call) noexcept nogil:
        vec.curve(self.kind, call.operands[0].values, call.rows, call.out)
        return OK


cdef class CurveGrad(ElementwiseKernel):
    """(dy, y) for sigmoid and tanh, and (dy, x) for GELU."""

    cdef int kind

    def __init__(self, name):
        super().__init__(2)
        self.kind = _CURVES.index(name)
        self.c_counterpart = BuiltIn(
            "curves", "pg_curve_grad", "pg_activation", {"curve": self.kind}, tiles=ELEMENTWISE
        )

    cdef int run(self, Call* call) noexcept nogil:
        vec.curve_grad(
            self.kind, call.operands[0].values, call.operands[1].values, call.rows, call.out
        )
        return OK
