"""Runs a kernel's portable C on the workstation. hosted.h lists the functions."""

from packgrad.core.kernel cimport Call, Kernel

from collections import defaultdict

from packgrad.core.counterparts import BuiltIn


cdef extern from "hosted.h" nogil:
    ctypedef struct pg_clock:
        unsigned long long seed, tick
        float lr, mean_factor
        int samples

    ctypedef struct pg_operand:
        const float* values
        int size
        float scale
        const float* scales

    ctypedef struct pg_call:
        pg_operand* operands
        float* out
        void* work
        const pg_clock* clock
        int operand_count, out_size, first, rows, add, integer, gives_codes
        float scale
        unsigned stream

    ctypedef int (*pg_hosted)(pg_call*, const void*) noexcept nogil
    pg_hosted pg_find_hosted(const char* name)

    ctypedef struct pg_axis:
        int size, out, kernel, stride, dilation, pad
    ctypedef struct pg_batch_norm:
        int channels, length
        float eps
    ctypedef struct pg_channel_order:
        int rounds
    ctypedef struct pg_channels:
        int outer, channels, inner
    ctypedef struct pg_broadcast_axis:
        int size
        int strides[3]
    ctypedef struct pg_broadcast:
        pg_broadcast_axis sweeps[6]
        int rank, summed, adds
    ctypedef struct pg_concatenation:
        int slabs
    ctypedef struct pg_dropout:
        float p, gain
        unsigned draw
        int length
    ctypedef struct pg_mel:
        int length, frames, bands, n_fft, window, hop, pad, htk, normalized
        float bin_hz, lowest_mel, highest_mel, eps, depth
    ctypedef struct pg_leg:
        int size, first, count, every, stride
    ctypedef struct pg_move:
        pg_leg legs[6]
        int rank, offset
        float fill
    ctypedef struct pg_standardized_move:
        pg_move move
        int length
    ctypedef struct pg_norm:
        int blocks, count, inner, features, normalized, pooled
        float eps
    ctypedef struct pg_pool:
        pg_axis height, width
        int channels, adaptive, crowded, winner_bits, rounds_shares
    ctypedef struct pg_scaling:
        float factor
    ctypedef struct pg_smoothing:
        float share
        int weighted
    ctypedef struct pg_softmax:
        pg_axis height, width
        int length
    ctypedef struct pg_conv:
        pg_axis height, width
        int group_inputs, group_outputs
    ctypedef struct pg_linear:
        int vectors, inputs, outputs
    ctypedef struct pg_ratio:
        int mantissa, exponent
    ctypedef struct pg_grids:
        float x_scale, y_scale
        int x_zero, y_zero, per_row
    ctypedef struct pg_regrid:
        pg_ratio ratio
        int x_zero, y_zero, lowest, highest
    ctypedef struct pg_int8_conv:
        pg_conv shape
        pg_grids grids
    ctypedef struct pg_int8_linear:
        pg_linear shape
        pg_grids grids
    ctypedef struct pg_int8_pool:
        pg_pool shape
        pg_regrid regrid
    ctypedef struct pg_int8_sum:
        pg_ratio a_ratio, b_ratio, sum_ratio
        int a_zero, b_zero, y_zero

# Each member has its struct's name, so that a `BuiltIn` converts to it.
ctypedef union Parameters:
    pg_batch_norm pg_batch_norm
    pg_broadcast pg_broadcast
    pg_channel_order pg_channel_order
    pg_channels pg_channels
    pg_concatenation pg_concatenation
    pg_dropout pg_dropout
    pg_int8_conv pg_int8_conv
    pg_int8_linear pg_int8_linear
    pg_int8_pool pg_int8_pool
    pg_int8_sum pg_int8_sum
    pg_mel pg_mel
    pg_move pg_move
    pg_standardized_move pg_standardized_move
    pg_norm pg_norm
    pg_smoothing pg_smoothing
    pg_softmax pg_softmax
    pg_regrid pg_regrid
    pg_pool pg_pool
    pg_scaling pg_scaling


cdef class Hosted(Kernel):
    """The counterpart of one op's kernel, which takes one sample at a time."""

    cdef pg_hosted function
    cdef Parameters parameters
    cdef pg_call call
    cdef pg_clock clock

    cdef int run(self, Call* call) noexcept nogil:
        cdef pg_call* c = &self.call
        cdef int index, status
        for index in range(c.operand_count):
            c.operands[index].values = call.operands[index].values
            c.operands[index].scale = call.operands[index].scale
            c.operands[index].scales = call.operands[index].scales
        self.clock = pg_clock(
            call.clock.seed, call.tick, call.clock.lr, call.clock.mean_factor, call.clock.samples
        )
        c.out, c.first, c.rows, c.add = call.out, call.first, call.rows, call.add
        c.integer, c.work, c.stream = call.integer, call.work, call.stream
        c.gives_codes, c.scale = call.gives_codes, call.scale
        status = self.function(c, &self.parameters)
        call.gives_codes, call.scale = c.gives_codes, c.scale
        return status


cdef object zero_filled(fields):
    """As in C, a field that is not named is 0."""
    if not isinstance(fields, dict):
        return fields
    return defaultdict(int, {name: zero_filled(value) for name, value in fields.items()})


def host(op):
    """A kernel that runs the op's portable C, or None if hosted.h does not list it."""
    function = op.kernel.c_counterpart if op.kernel else None
    cdef Hosted hosted = Hosted.__new__(Hosted)
    if isinstance(function, BuiltIn):
        name = function.name.encode()
        hosted.function = pg_find_hosted(name)
    if hosted.function == NULL:
        return None
    if function.struct:
        member = {function.struct: zero_filled(function.parameters)}
        hosted.parameters = member
    hosted.call.clock = &hosted.clock
    hosted.call.operand_count, hosted.call.out_size = len(op.operands), op.target.size
    for index, slot in enumerate(op.operands):
        hosted.call.operands[<int>index].size = slot.size
    return hosted
