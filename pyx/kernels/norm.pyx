"""The kernels of LayerNorm and GroupNorm.

A sample is `blocks` blocks of `count` elements that are normalized together. Element e has
feature `e // inner % features`, which picks its weight and bias. `stats` holds each block's mean
and inverse deviation, and n is the normalized input. Codes are left to the portable C.

A gradient's kernel that is `normalized` gets n in place of x, and the `stats` of `Recentre`.
"""

from libc.math cimport sqrtf
from libc.string cimport memset

from packgrad.core.kernel cimport OK, Call, Kernel
from packgrad.core.simd cimport pg_norm_run, vec

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn
from packgrad.core.peepholes import narrow
from packgrad.core.sliding import pointwise

cdef float ONE = 1


cdef class _Norm(Kernel):
    cdef Py_ssize_t blocks, count, inner, features, size, run_length
    cdef bint has_weight, has_bias, normalized

    def __cinit__(self, layout, *args, **kwargs):
        self.blocks, self.count, self.inner, self.features = layout
        self.size = self.blocks * self.count
        self.run_length = self.count if self.inner == 1 else self.inner

    cdef inline Py_ssize_t feature(self, Py_ssize_t element) noexcept nogil:
        return element // self.inner % self.features

    cdef pg_norm_run run_at(
        self, Py_ssize_t start, const float* stats, const float* weight, const float* bias
    ) noexcept nogil:
        """The run at element `start`. `weight` and `bias` may be NULL."""
        cdef Py_ssize_t block = start // self.count, feature = self.feature(start)
        cdef pg_norm_run run = pg_norm_run(
            self.run_length, 0, stats[2 * block], stats[2 * block + 1], &ONE, NULL
        )
        if self.normalized:
            run.inverse_deviation = 1
        if weight != NULL:
            run.step, run.weight = self.inner == 1, weight + feature
        if bias != NULL:
            run.bias = bias + feature
        return run

    def _counterpart(self, name, peepholes=None, **more):
        more.update(blocks=self.blocks, count=self.count, inner=self.inner, features=self.features)
        return BuiltIn("norm", name, "pg_norm", more, peepholes=peepholes)


cdef class NormStats(_Norm):
    """(x)"""

    cdef float eps

    def __init__(self, layout, eps):
        Kernel.__init__(self, [self.size], 2 * self.blocks, integer=True)
        self.eps = eps
        self.c_counterpart = self._counterpart("pg_norm_stats", narrow(1, 2), eps=self.eps)

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* x
        cdef float count = <float>self.count, mean, squares
        cdef Py_ssize_t block
        if call.integer:
            return Kernel.run(self, call)
        for block in range(self.blocks):
            x = call.operands[0].values + block * self.count
            vec.row_sums(x, 1, self.count, False, &mean)
            mean /= count
            squares = vec.squared_deviations(x, self.count, mean)
            call.out[2 * block] = mean
            call.out[2 * block + 1] = ONE / sqrtf(squares / count + self.eps)
        return OK


cdef class NormForward(_Norm):
    """(x[, weight[, bias]], stats)"""

    def __init__(self, layout, has_weight, has_bias):
        self.has_weight, self.has_bias = has_weight, has_bias
        Kernel.__init__(
            self, [self.size] + [self.features] * (has_weight + has_bias) + [2 * self.blocks],
            self.size, integer=True, in_place=[0]
        )
        self.c_counterpart = self._counterpart("pg_norm_forward", narrow(3))

    def over_time(self, lines):
        """Only if each block is one feature, as in a BatchNorm."""
        if self.inner != self.count or self.blocks != self.features or lines[0].outer % self.blocks:
            return None

        def piece(columns):
            count = self.count // lines[0].length * columns
            layout = self.blocks, count, count, self.features
            return NormForward(layout, self.has_weight, self.has_bias)

        return pointwise(lines[0], piece)

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* stats = call.operands[1 + self.has_weight + self.has_bias].values
        cdef const float* weight = call.operands[1].values if self.has_weight else NULL
        cdef const float* bias = call.operands[2].values if self.has_bias else NULL
        cdef pg_norm_run run
        cdef Py_ssize_t start = 0
        if call.integer:
            return Kernel.run(self, call)
        while start < self.size:
            run = self.run_at(start, stats, weight, bias)
            vec.normalize(call.operands[0].values + start, &run, call.out + start)
            start += run.count
        return OK


cdef class Normalize(_Norm):
    """(x, stats): n. A row is one element, so that a packed n never exists whole in float."""

    def __init__(self, layout):
        Kernel.__init__(
            self, [self.size, 2 * self.blocks], self.size, blocks=Blocks(self.size, (0,), step=8)
        )
        self.c_counterpart = self._counterpart("pg_normalize")

    cdef int run(self, Call* call) noexcept nogil:
        cdef pg_norm_run run
        cdef Py_ssize_t start, done = 0
        while done < call.rows:
            start = call.first + done
            run = self.run_at(start, call.operands[1].values, NULL, NULL)
            run.count = min(self.count - start % self.count, call.rows - done)
            vec.normalize(call.operands[0].values + done, &run, call.out + done)
            done += run.count
        return OK


cdef class BlockSums(_Norm):
    """(n): the sum of each block."""

    def __init__(self, layout):
        Kernel.__init__(self, [self.size], self.blocks, blocks=Blocks(self.blocks, (0,)), adds=True)
        self.c_counterpart = self._counterpart("pg_block_sums", narrow(1))

    cdef int run(self, Call* call) noexcept nogil:
        vec.row_sums(call.operands[0].values, call.rows, self.count, call.add, call.out)
        return OK


cdef class Recentre(_Norm):
    """(stats[, sums of n]): `stats` with the mean that rounding gave n, or without sums with 0.

    `pooled` sums are over the micro-batch. A single value is never centred.
    """

    def __init__(self, layout, has_sums, pooled):
        size = 2 * self.blocks
        Kernel.__init__(self, [size] + [self.blocks] * has_sums, size, in_place=[0])
        self.c_counterpart = self._counterpart("pg_norm_recentre", pooled=pooled)


cdef class NormWeightGrad(_Norm):
    """(dy, x, stats): the sum of dy * n for each feature."""

    def __init__(self, layout, normalized=False):
        self.normalized = normalized
        Kernel.__init__(self, [self.size, self.size, 2 * self.blocks], self.features, adds=True)
        self.c_counterpart = self._counterpart(
            "pg_norm_weight_grad", narrow(2), normalized=normalized
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* dy = call.operands[0].values
        cdef const float* x = call.operands[1].values
        cdef pg_norm_run run
        cdef float[2] sums
        cdef Py_ssize_t start = 0
        if not call.add:
            memset(call.out, 0, 4 * self.features)
        while start < self.size:
            run = self.run_at(start, call.operands[2].values, NULL, NULL)
            if self.inner == 1:
                vec.norm_products(dy + start, x + start, &run, call.out + self.feature(start))
            else:
                sums[0] = sums[1] = 0
                vec.norm_sums(dy + start, x + start, &run, sums)
                call.out[self.feature(start)] += sums[1]
            start += run.count
        return OK


cdef class NormInputGrad(_Norm):
    """(dy, x, stats[, weight])"""

    def __init__(self, layout, has_weight, normalized=False):
        self.has_weight, self.normalized = has_weight, normalized
        Kernel.__init__(
            self, [self.size, self.size, 2 * self.blocks] + [self.features] * has_weight,
            self.size, in_place=[0]
        )
        self.c_counterpart = self._counterpart(
            "pg_norm_input_grad", narrow(4, 2, work=8), normalized=normalized
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef const float* dy = call.operands[0].values
        cdef const float* x = call.operands[1].values
        cdef const float* stats = call.operands[2].values
        cdef const float* weight = call.operands[3].values if self.has_weight else NULL
        cdef pg_norm_run run
        cdef float[2] means
        cdef float* out
        cdef Py_ssize_t block, part, start, runs = self.count // self.run_length
        for block in range(self.blocks):
            means[0] = means[1] = 0
            for part in range(runs):
                start = block * self.count + part * self.run_length
                run = self.run_at(start, stats, weight, NULL)
                vec.norm_sums(dy + start, x + start, &run, means)
            means[0] /= <float>self.count
            means[1] /= <float>self.count
            for part in range(runs):
                start = block * self.count + part * self.run_length
                run = self.run_at(start, stats, weight, NULL)
                vec.norm_dx(dy + start, x + start, &run, means, call.out + start)
            if self.normalized:
                out = call.out + block * self.count
                vec.scale(out, self.count, stats[2 * block + 1], False, out)
        return OK
