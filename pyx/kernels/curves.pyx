"""The smooth activations of curves.h."""

from packgrad.core.kernel cimport OK, Call, ElementwiseKernel

from packgrad.core.counterparts import BuiltIn


cdef extern from "portable/curves.h" nogil:
    enum:
        PG_SIGMOID
        PG_TANH
        PG_GELU
        PG_GELU_TANH

    float pg_curve(int curve, float x)
    float pg_curve_slope(int curve, float at)


cdef dict CURVES = {
    "sigmoid": PG_SIGMOID, "tanh": PG_TANH, "gelu": PG_GELU, "gelu_tanh": PG_GELU_TANH
}


cdef class Curve(ElementwiseKernel):
    """(x)"""

    cdef int curve

    def __init__(self, name):
        super().__init__(1)
        self.curve = CURVES[name]
        self.c_counterpart = BuiltIn(
            "curves", "pg_curve_forward", "pg_activation", {"curve": self.curve}
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(call.rows):
            call.out[i] = pg_curve(self.curve, call.operands[0].values[i])
        return OK


cdef class CurveGrad(ElementwiseKernel):
    """(dy, y) for sigmoid and tanh, and (dy, x) for GELU."""

    cdef int curve

    def __init__(self, name):
        super().__init__(2)
        self.curve = CURVES[name]
        self.c_counterpart = BuiltIn(
            "curves", "pg_curve_grad", "pg_activation", {"curve": self.curve}
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* dy = call.operands[0].values
        cdef Py_ssize_t i
        for i in range(call.rows):
            call.out[i] = dy[i] * pg_curve_slope(self.curve, call.operands[1].values[i])
        return OK
