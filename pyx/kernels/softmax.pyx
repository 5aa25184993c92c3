"""Softmax, and the losses with their gradients, of portable/kernels/softmax.h. All are in float."""

from packgrad.core.kernel cimport OK, Call, ElementwiseKernel, Kernel
from packgrad.core.simd cimport vec

import numpy as np

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn


cdef class Softmax(Kernel):
    """(x), along rows of `length`."""

    cdef Py_ssize_t length

    def __init__(self, rows, length):
        self.length = length
        size, row = rows * length, {"length": length}
        super().__init__([size], size, blocks=Blocks(rows, (0,)), in_place=[0])
        self.c_counterpart = BuiltIn("softmax", "pg_softmax_forward", "pg_softmax", row)

    cdef int run(self, Call* call) noexcept nogil:
        vec.softmax(call.operands[0].values, call.rows, self.length, call.out)
        return OK


cdef class SoftmaxGrad(Kernel):
    """(dy, y)"""

    cdef Py_ssize_t length

    def __init__(self, rows, length):
        self.length = length
        size, row = rows * length, {"length": length}
        super().__init__([size, size], size, blocks=Blocks(rows, (0, 1)), in_place=[0, 1])
        self.c_counterpart = BuiltIn("softmax", "pg_softmax_grad", "pg_softmax", row)

    cdef int run(self, Call* call) noexcept nogil:
        vec.softmax_grad(
            call.operands[0].values, call.operands[1].values, call.rows, self.length, call.out
        )
        return OK


class CrossEntropy(Kernel):
    """(logits, target[, probabilities]): the loss of one sample."""

    def __init__(self, classes, has_probabilities):
        super().__init__([classes] * (2 + has_probabilities), 1)
        self.c_counterpart = BuiltIn("softmax", "pg_cross_entropy")


class CrossEntropyGrad(Kernel):
    """(logits, target): softmax(logits) - target."""

    def __init__(self, classes):
        super().__init__([classes, classes], classes, in_place=[0])
        self.c_counterpart = BuiltIn("softmax", "pg_cross_entropy_grad")


class SquaredError(Kernel):
    """(y, target): the mean squared error of one sample."""

    def __init__(self, size):
        super().__init__([size, size], 1)
        self.c_counterpart = BuiltIn("softmax", "pg_squared_error")


class Difference(ElementwiseKernel):
    """(y, target): factor * (y - target)."""

    def __init__(self, factor):
        super().__init__(2)
        scaling = {"factor": float(np.float32(factor))}
        self.c_counterpart = BuiltIn("softmax", "pg_difference", "pg_scaling", scaling)
