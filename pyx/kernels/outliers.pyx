"""Keeps a wild sample from deciding the statistics of its micro-batch. Only a workstation has one.

A sample is [channels, length]. Its distance in a channel is the root mean square of its values'
differences from the channel's centre, which is the median of the samples' means and the running
mean. A channel's reach is its running deviation or, if that is more, the greatest distance once the
farthest eighth of the samples is left out. So neither fresh statistics nor a lasting change make
outliers. A sample's `shrinking` holds a centre and a factor for each channel, and then whether it
is an outlier.
"""

from libc.math cimport isfinite, sqrt
from libc.stdlib cimport qsort
from libc.string cimport memcpy

from packgrad.core.kernel cimport NON_FINITE, OK, Call, Kernel
from packgrad.core.simd cimport vec

# How many reaches away an outlier lies, in some channel.
cdef double WILD = 10
# The squares of greater distances could overflow.
cdef double HUGE_DISTANCE = 1e15


ctypedef struct Spread:
    double centre, reach
    double wild  # the distance from which a sample is an outlier


cdef int ascending(const void* a, const void* b) noexcept nogil:
    cdef double first = (<const double*>a)[0], second = (<const double*>b)[0]
    return (first > second) - (first < second)


cdef double ranked(double* values, Py_ssize_t count, Py_ssize_t rank) noexcept nogil:
    qsort(values, count, sizeof(double), ascending)
    return values[rank]


cdef class _ByChannel(Kernel):
    cdef Py_ssize_t channels, length

    def __cinit__(self, channels, length, *args):
        self.channels, self.length = channels, length

    cdef const float* row(
        self, const Call* call, int operand, Py_ssize_t sample, Py_ssize_t channel
    ) noexcept nogil:
        cdef Py_ssize_t start = sample * call.operands[operand].stride + channel * self.length
        return call.operands[operand].values + start


cdef class FindOutliers(_ByChannel):
    """(running mean, running variance, x) gives `shrinking`. Factors are 1 but for outliers."""

    cdef Py_ssize_t most_samples
    cdef float eps

    def __init__(self, channels, length, eps, most_samples):
        operands = [channels, channels, channels * length]
        Kernel.__init__(self, operands, 2 * channels + 1, batched=True)
        self.eps, self.most_samples = eps, most_samples

    def work_bytes(self, rows, integer):
        return sizeof(double) * (self.most_samples + 1)

    cdef int run(self, Call* call) noexcept nogil:
        cdef Py_ssize_t sample, channel, flag = 2 * self.channels
        cdef Spread spread
        # In reaches, how near an outlier is brought. The fewer the samples, the more one counts.
        cdef double tamed = min(max(sqrt(call.samples / 8.0), 1), 2), distance
        cdef float* out
        cdef bint found = False
        for sample in range(call.samples):
            out = call.out + sample * call.out_stride
            out[flag] = 0
            for channel in range(self.channels):
                out[2 * channel], out[2 * channel + 1] = 0, 1
        for channel in range(self.channels):
            if self.is_as_expected(call, channel):
                continue
            if not self.measure(call, channel, &spread):
                return NON_FINITE
            for sample in range(call.samples):
                if self.distance(call, sample, channel, spread.centre) > spread.wild:
                    call.out[sample * call.out_stride + flag], found = 1, True
        for channel in range(self.channels if found else 0):
            self.measure(call, channel, &spread)
            for sample in range(call.samples):
                distance = self.distance(call, sample, channel, spread.centre)
                out = call.out + sample * call.out_stride
                if out[flag] and distance > tamed * spread.reach:
                    out[2 * channel] = spread.centre
                    out[2 * channel + 1] = tamed * spread.reach / distance
        return OK

    cdef bint is_as_expected(self, const Call* call, Py_ssize_t channel) noexcept nogil:
        """Whether the running statistics alone show that no sample is wild in this channel."""
        cdef float mean = call.operands[0].values[channel]
        cdef double most = WILD * WILD * self.length * (call.operands[1].values[channel] + self.eps)
        cdef Py_ssize_t sample
        cdef const float* x
        for sample in range(call.samples):
            x = self.row(call, 2, sample, channel)
            if not vec.squared_deviations(x, self.length, mean) <= most:
                return False
        return True

    cdef bint measure(self, const Call* call, Py_ssize_t channel, Spread* spread) noexcept nogil:
        """False if a value is not finite."""
        cdef double* values = <double*>call.work
        cdef Py_ssize_t sample, i, count = call.samples
        cdef double usual = 0
        cdef const float* x
        for sample in range(count):
            values[sample], x = 0, self.row(call, 2, sample, channel)
            for i in range(self.length):
                values[sample] += x[i]
            values[sample] /= self.length
            if not isfinite(values[sample]):
                return False
        spread.centre = values[count] = call.operands[0].values[channel]
        if count > 1:
            spread.centre = ranked(values, count + 1, (count + 1) // 2)
            for sample in range(count):
                values[sample] = self.distance(call, sample, channel, spread.centre)
            usual = ranked(values, count, count - 1 - max(1, count // 8))
        spread.reach = max(usual, sqrt(call.operands[1].values[channel] + self.eps))
        # A channel that is nearly always constant, as after a ReLU, is far out whenever it is not.
        spread.wild = HUGE_DISTANCE if usual == 0 and count >= 8 else WILD * spread.reach
        return True

    cdef double distance(
        self, const Call* call, Py_ssize_t sample, Py_ssize_t channel, double centre
    ) noexcept nogil:
        cdef const float* x = self.row(call, 2, sample, channel)
        cdef double squares = 0
        cdef Py_ssize_t i
        for i in range(self.length):
            squares += (x[i] - centre) * (x[i] - centre)
        return sqrt(squares / self.length)


cdef class Shrink(_ByChannel):
    """(x, shrinking)"""

    def __init__(self, channels, length):
        size = channels * length
        Kernel.__init__(self, [size, 2 * channels + 1], size, in_place=[0])

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* shrinking = call.operands[1].values
        cdef float centre, factor
        cdef Py_ssize_t channel, i
        if call.out != call.operands[0].values:
            memcpy(call.out, call.operands[0].values, 4 * self.channels * self.length)
        for channel in range(self.channels):
            centre, factor = shrinking[2 * channel], shrinking[2 * channel + 1]
            if factor != 1:
                for i in range(channel * self.length, (channel + 1) * self.length):
                    call.out[i] = centre + (call.out[i] - centre) * factor
        return OK


cdef class ShrinkGrad(_ByChannel):
    """(dy, shrinking). An outlier's gradient goes to the centre, and so in equal parts to the rest.

    A channel's gradients then still sum to 0. The layer before would multiply any rest by the
    offset of its own input.
    """

    def __init__(self, channels, length):
        size = channels * length
        Kernel.__init__(self, [size, 2 * channels + 1], size, batched=True, in_place=[0])

    cdef int run(self, Call* call) noexcept nogil:
        cdef Py_ssize_t sample, channel, i, others = 0
        cdef float total, part
        cdef float* out
        for sample in range(call.samples):
            others += not self.is_outlier(call, sample)
            out = call.out + sample * call.out_stride
            if out != self.row(call, 0, sample, 0):
                memcpy(out, self.row(call, 0, sample, 0), 4 * self.channels * self.length)
        for channel in range(self.channels if others < call.samples else 0):
            total = 0
            for sample in range(call.samples):
                if self.is_outlier(call, sample):
                    vec.row_sums(self.row(call, 0, sample, channel), 1, self.length, True, &total)
            part = total / (max(others, 1) * self.length)
            for sample in range(call.samples):
                out = call.out + sample * call.out_stride + channel * self.length
                for i in range(self.length):
                    out[i] = 0 if self.is_outlier(call, sample) else out[i] + part
        return OK

    cdef bint is_outlier(self, const Call* call, Py_ssize_t sample) noexcept nogil:
        return call.operands[1].values[sample * call.operands[1].stride + 2 * self.channels] != 0
