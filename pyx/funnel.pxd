# An op as the funnel runs it. program.pyx fills these structs from an `Op` and its `Schedule`.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint8_t, uint32_t

from packgrad.core.codec cimport Mapping
from packgrad.core.guard_rules cimport pg_step
from packgrad.core.kernel cimport MAX_OPERANDS, Call, Clock
from packgrad.core.rules cimport pg_tensor


cdef extern from "portable/runtime/orders.h" nogil:
    enum:
        PG_CLEAR
        PG_DIRECT
        PG_HELD
        PG_BLOCKWISE

    ctypedef struct pg_form:
        int32_t size, group
        uint8_t bits, stored_bits
        bint has_scale, has_zero, grouped

    ctypedef struct pg_orders:
        int32_t rows, block, result_row, unit
        uint32_t noise, layer_noise
        float limit, grid_scale, gain, keep, decay, clip, lr_factor
        uint8_t code_of_zero, route, operand_count, staged_bits, summed
        bint integer, wants_codes, accumulates, keeps_scale, never_zero, opaque, takes_codes
        bint keeps_codes, stochastic, stages_stochastically, skips_zeros, steady, blends, descends
        bint guarded, estimates


ctypedef struct Stored:
    pg_tensor tensor   # of the first sample
    bint grouped
    Py_ssize_t stride  # bytes to the next sample; 0 if all samples share it

ctypedef struct Source:
    Stored stored
    Py_ssize_t row      # elements in a row; 0 if it comes whole
    float* staged       # NULL if the kernel reads it where it lies
    Py_ssize_t sample   # the one that `mapping`, and a whole operand's `staged`, are for
    Mapping mapping     # to codes, in integer arithmetic

ctypedef struct BoundOp:
    PyObject* kernel
    Source sources[MAX_OPERANDS]
    Stored target
    pg_orders orders
    float* raw
    float* part
    bint batched, over_samples
    bint plain             # one block of floats, with nothing to stage or to deliver

    Call call
    pg_step* step          # which a guarded blend is part of
    Py_ssize_t sample      # the one in hand, for messages


cdef int run_op(BoundOp* op, const Clock* clock) noexcept nogil


cdef inline pg_tensor sample_of(const Stored* stored, Py_ssize_t sample) noexcept nogil:
    cdef pg_tensor t = stored.tensor
    cdef Py_ssize_t offset = sample * stored.stride
    t.data += offset
    if t.scale != NULL:
        t.scale += offset // 4
    if t.zero != NULL:
        t.zero += offset // 4
    return t
