"""What BatchNorm needs beyond the kernels of the other norms. A sample is [channels, length].

`stats` holds each channel's mean and inverse deviation. A micro-batch with one value per channel
has no spread, so there the running statistics stand in and stay as they are. A device holds one
sample, so it has only the kernels for running statistics.
"""

from libc.float cimport FLT_MAX
from libc.math cimport sqrtf

from packgrad.core.kernel cimport NON_FINITE, OK, Call, Kernel
from packgrad.core.simd cimport pg_norm_run, vec

from packgrad.core.counterparts import BuiltIn
from packgrad.core.peepholes import narrow

cdef float ONE = 1


cdef class _BatchNorm(Kernel):
    cdef Py_ssize_t channels, length
    cdef float eps

    def __cinit__(self, channels, length, *args):
        self.channels, self.length = channels, length

    def _counterpart(self, name, peepholes=None, **more):
        shape = {"channels": self.channels, "length": self.length}
        return BuiltIn("batch_norm", name, "pg_batch_norm", shape | more, peepholes=peepholes)


cdef class RunningStats(_BatchNorm):
    """(running mean, running variance)"""

    def __init__(self, channels, length, eps):
        Kernel.__init__(self, [channels, channels], 2 * channels)
        self.c_counterpart = self._counterpart("pg_running_stats", eps=<float>eps)


cdef class BatchStats(_BatchNorm):
    """(running mean, running variance, x). A variance that overflows fails."""

    def __init__(self, channels, length, eps):
        Kernel.__init__(self, [channels, channels, channels * length], 2 * channels, batched=True)
        self.eps = eps

    cdef int run(self, Call* call) noexcept nogil:
        cdef Py_ssize_t channel, sample, stride = call.operands[2].stride
        cdef float count = <float>(call.samples * self.length), mean, squares
        cdef const float* x
        for channel in range(self.channels):
            x = call.operands[2].values + channel * self.length
            if count == 1:
                mean, squares = call.operands[0].values[channel], call.operands[1].values[channel]
            else:
                mean = squares = 0
                for sample in range(call.samples):
                    vec.row_sums(x + sample * stride, 1, self.length, True, &mean)
                mean /= count
                for sample in range(call.samples):
                    squares += vec.squared_deviations(x + sample * stride, self.length, mean)
            if not squares <= FLT_MAX:
                return NON_FINITE
            call.out[2 * channel] = mean
            call.out[2 * channel + 1] = ONE / sqrtf(squares / count + self.eps)
        return OK


cdef class RunningUpdate(_BatchNorm):
    """(running, stats): the new running mean, or the new running variance, which is unbiased."""

    cdef float momentum
    cdef bint of_variance

    def __init__(self, channels, length, eps, momentum, of_variance):
        Kernel.__init__(self, [channels, 2 * channels], channels, in_place=[0])
        self.eps, self.momentum, self.of_variance = eps, momentum, of_variance

    cdef int run(self, Call* call) noexcept nogil:
        cdef double count = <double>call.clock.samples * self.length, running, value
        cdef Py_ssize_t channel
        for channel in range(self.channels):
            running = call.operands[0].values[channel]
            value = call.operands[1].values[2 * channel + self.of_variance]
            if count == 1:
                value = running
            elif self.of_variance:
                value = max(1 / (value * value) - self.eps, 0) * count / (count - 1)
            call.out[channel] = running + self.momentum * (value - running)
        return OK


cdef class RunningInputGrad(_BatchNorm):
    """(dy, stats[, weight]). The statistics are constants, so the input is not needed."""

    cdef bint has_weight

    def __init__(self, channels, length, has_weight):
        size = channels * length
        Kernel.__init__(self, [size, 2 * channels] + [channels] * has_weight, size, in_place=[0])
        self.has_weight = has_weight
        self.c_counterpart = self._counterpart("pg_running_input_grad", narrow(1))

    cdef int run(self, Call* call) noexcept nogil:
        cdef Py_ssize_t channel, at
        cdef float factor
        for channel in range(self.channels):
            at = channel * self.length
            factor = call.operands[1].values[2 * channel + 1]
            if self.has_weight:
                factor *= call.operands[2].values[channel]
            vec.scale(call.operands[0].values + at, self.length, factor, False, call.out + at)
        return OK


cdef class BatchInputGrad(_BatchNorm):
    """(dy, x, stats, sums of dy, sums of dy * n[, weight]), the sums over the micro-batch."""

    cdef bint has_weight, normalized

    def __init__(self, channels, length, has_weight, normalized=False):
        size = channels * length
        Kernel.__init__(
            self, [size, size, 2 * channels] + [channels] * (2 + has_weight), size, in_place=[0]
        )
        self.has_weight, self.normalized = has_weight, normalized

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* stats = call.operands[2].values
        cdef Py_ssize_t channel, at, count = call.clock.samples * self.length
        cdef float share = ONE / <float>count if count > 1 else 0
        cdef float weight
        cdef float[2] means
        cdef pg_norm_run run = pg_norm_run(self.length, 0, 0, 0, &weight, NULL)
        for channel in range(self.channels):
            at = channel * self.length
            weight = call.operands[5].values[channel] if self.has_weight else 1
            run.mean, run.inverse_deviation = stats[2 * channel], stats[2 * channel + 1]
            if self.normalized:  # the deviation then scales only the result
                weight *= run.inverse_deviation
                run.inverse_deviation = 1
            means[0] = weight * call.operands[3].values[channel] * share
            means[1] = weight * call.operands[4].values[channel] * share
            vec.norm_dx(
                call.operands[0].values + at, call.operands[1].values + at, &run, means,
                call.out + at
            )
        return OK
