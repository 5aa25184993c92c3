# cython: language_level=3, cdivision=True, auto_pickle=False
"""Softsign's kernels. They get checked, preallocated memory, and run without the GIL."""

from libc.math cimport fabsf

from packgrad.core.kernel cimport ABI, OK, Call, ElementwiseKernel

from packgrad.core import require_abi

require_abi(ABI)


cdef class SoftsignForward(ElementwiseKernel):
    """(x): x / (1 + |x|)"""

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* x = call.operands[0].values
        cdef Py_ssize_t i
        for i in range(call.rows):
            call.out[i] = x[i] / (<float>1 + fabsf(x[i]))
        return OK


cdef class SoftsignGrad(ElementwiseKernel):
    """(dy, x): dy / (1 + |x|)^2"""

    def __init__(self):
        super().__init__(2)

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* dy = call.operands[0].values
        cdef const float* x = call.operands[1].values
        cdef float divisor
        cdef Py_ssize_t i
        for i in range(call.rows):
            divisor = <float>1 + fabsf(x[i])
            call.out[i] = dy[i] / (divisor * divisor)
        return OK
