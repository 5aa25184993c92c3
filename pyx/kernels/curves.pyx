"""The activations of portable/kernels/formulas.h. `a` and `b` are a formula's constants."""

from packgrad.core.kernel cimport OK, Call, ElementwiseKernel
from packgrad.core.simd cimport vec

from packgrad.core.counterparts import BuiltIn
from packgrad.core.tiles import ELEMENTWISE


cdef extern from "<portable/kernels/formulas.h>":
    """
    #define PG_CURVE_NAME(name, ...) #name " "
    """
    const char* NAMES "PG_CURVES(PG_CURVE_NAME)"

CURVES = tuple(NAMES.decode().split())


cdef class Formula(ElementwiseKernel):
    cdef int kind
    cdef float a, b

    def __init__(self, count, function, name, a, b):
        super().__init__(count)
        self.kind, self.a, self.b = CURVES.index(name), a, b
        self.c_counterpart = BuiltIn(
            "curves", function, "pg_curve", {"a": self.a, "b": self.b}, tiles=ELEMENTWISE
        )


cdef class Curve(Formula):
    """(x)"""

    def __init__(self, name, a=0.0, b=0.0):
        super().__init__(1, f"pg_{name}_forward", name, a, b)

    cdef int run(self, Call* call) noexcept nogil:
        vec.curve(self.kind, self.a, self.b, call.operands[0].values, call.rows, call.out)
        return OK


cdef class CurveGrad(Formula):
    """(dy, y) for sigmoid and tanh, and (dy, x) for the others."""

    def __init__(self, name, a=0.0, b=0.0):
        super().__init__(2, f"pg_{name}_grad", name, a, b)

    cdef int run(self, Call* call) noexcept nogil:
        vec.curve_grad(
            self.kind, self.a, self.b, call.operands[0].values, call.operands[1].values, call.rows,
            call.out
        )
        return OK
