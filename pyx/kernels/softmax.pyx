"""Softmax, and the losses with their gradients. All compute in float."""

from libc.float cimport FLT_MAX
from libc.math cimport expf, fabsf, logf

from packgrad.core.kernel cimport NON_FINITE, OK, Call, ElementwiseKernel, Kernel
from packgrad.core.simd cimport vec

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn

# Below this a stored probability is too coarse for its logarithm, and the logits are asked.
cdef float LEAST_PROBABILITY = 1e-7


cdef inline float largest_of(const float* x, Py_ssize_t count) noexcept nogil:
    cdef float largest = x[0]
    cdef Py_ssize_t i
    for i in range(1, count):
        largest = max(largest, x[i])
    return largest


cdef void softmax(const float* x, Py_ssize_t count, float* out) noexcept nogil:
    cdef float largest = largest_of(x, count), total
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = expf(x[i] - largest)
    vec.row_sums(out, 1, count, False, &total)
    for i in range(count):
        out[i] /= total


cdef inline int give_loss(Call* call, float value) noexcept nogil:
    call.out[0] = value
    return OK if fabsf(value) <= FLT_MAX else NON_FINITE


cdef class Softmax(Kernel):
    """(x), along rows of `length`."""

    cdef Py_ssize_t length

    def __init__(self, rows, length):
        super().__init__([rows * length], rows * length, blocks=Blocks(rows, (0,)), in_place=[0])
        self.length = length
        self.c_counterpart = BuiltIn(
            "softmax", "pg_softmax_forward", "pg_softmax", {"length": self.length}
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef Py_ssize_t row, length = self.length
        for row in range(call.rows):
            softmax(call.operands[0].values + row * length, length, call.out + row * length)
        return OK


cdef class SoftmaxGrad(Kernel):
    """(dy, y)"""

    cdef Py_ssize_t length

    def __init__(self, rows, length):
        size = rows * length
        super().__init__([size, size], size, blocks=Blocks(rows, (0, 1)), in_place=[0, 1])
        self.length = length
        self.c_counterpart = BuiltIn(
            "softmax", "pg_softmax_grad", "pg_softmax", {"length": self.length}
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* dy = call.operands[0].values
        cdef const float* y = call.operands[1].values
        cdef Py_ssize_t row, i, length = self.length
        cdef float total
        for row in range(call.rows):
            vec.dots(dy + row * length, 1, y + row * length, 1, length, NULL, &total, 0)
            for i in range(row * length, (row + 1) * length):
                call.out[i] = y[i] * (dy[i] - total)
        return OK


cdef class CrossEntropy(Kernel):
    """(logits, target[, probabilities]): the loss of one sample."""

    cdef Py_ssize_t classes
    cdef bint has_probabilities

    def __init__(self, classes, has_probabilities):
        super().__init__([classes] * (2 + has_probabilities), 1)
        self.classes, self.has_probabilities = classes, has_probabilities
        self.c_counterpart = BuiltIn("softmax", "pg_cross_entropy")

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* logits = call.operands[0].values
        cdef const float* target = call.operands[1].values
        cdef const float* probabilities = call.operands[2].values
        cdef float largest = largest_of(logits, self.classes), total = 0, loss = 0
        cdef Py_ssize_t i
        for i in range(self.classes):
            total += expf(logits[i] - largest)
        cdef float log_total = logf(total), surprise
        for i in range(self.classes):
            surprise = -(logits[i] - largest - log_total)
            if self.has_probabilities and target[i] != 0 and probabilities[i] >= LEAST_PROBABILITY:
                surprise = -logf(probabilities[i])
            if surprise <= FLT_MAX or target[i] != 0:  # a branch on the label alone is mispredicted
                loss += target[i] * surprise
        return give_loss(call, loss)


cdef class CrossEntropyGrad(Kernel):
    """(logits, target): softmax(logits) - target."""

    cdef Py_ssize_t classes

    def __init__(self, classes):
        super().__init__([classes, classes], classes, in_place=[0])
        self.classes = classes
        self.c_counterpart = BuiltIn("softmax", "pg_cross_entropy_grad")

    cdef int run(self, Call* call) noexcept nogil:
        softmax(call.operands[0].values, self.classes, call.out)
        vec.scale(call.operands[1].values, self.classes, -1, True, call.out)
        return OK


cdef class SquaredError(Kernel):
    """(y, target): the mean squared error of one sample."""

    cdef Py_ssize_t size

    def __init__(self, size):
        super().__init__([size, size], 1)
        self.size = size
        self.c_counterpart = BuiltIn("softmax", "pg_squared_error")

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* y = call.operands[0].values
        cdef const float* target = call.operands[1].values
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.size):
            total += (y[i] - target[i]) * (y[i] - target[i])
        return give_loss(call, <float>(total / self.size))


cdef class Difference(ElementwiseKernel):
    """(y, target): factor * (y - target)."""

    cdef float factor

    def __init__(self, factor):
        super().__init__(2)
        self.factor = factor
        self.c_counterpart = BuiltIn(
            "softmax", "pg_difference", "pg_scaling", {"factor": self.factor}
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* y = call.operands[0].values
        cdef const float* target = call.operands[1].values
        cdef float* out = call.out
        cdef float factor = self.factor
        cdef Py_ssize_t i
        for i in range(call.rows):
            out[i] = factor * (y[i] - target[i])
        return OK
