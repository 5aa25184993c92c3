# An op as the funnel runs it. program.pyx fills these structs from an `Op` and its `Schedule`.

from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from packgrad.core.codec cimport Mapping
from packgrad.core.kernel cimport MAX_OPERANDS, Call, Clock
from packgrad.core.rules cimport pg_tensor


# As in schedule.Route.
cdef enum:
    CLEAR
    DIRECT
    HELD
    STREAMED
    TWO_PASS

ctypedef struct Stored:
    pg_tensor tensor   # of the first sample
    Py_ssize_t stride  # bytes to the next sample; 0 if all samples share it

ctypedef struct Source:
    Stored stored
    Py_ssize_t row      # elements in a row; 0 if it comes whole
    float* staged       # NULL if the kernel reads it where it lies
    bint grouped        # its format has groups, even if this tensor fills only one
    bint summed         # it is read times the mean factor
    Py_ssize_t sample   # the one that `mapping`, and a whole operand's `staged`, are for
    Mapping mapping     # to codes, in integer arithmetic

ctypedef struct BoundOp:
    PyObject* kernel
    Source sources[MAX_OPERANDS]
    int source_count
    Stored target
    Py_ssize_t result_row  # elements in a row; 0 if the kernel gets the whole result

    int route
    Py_ssize_t rows, block, unit
    float* raw
    float* part
    float limit            # 0, or the bound to check in place of writing

    bint integer, batched, over_samples, accumulates, keeps_scale, never_zero, opaque
    bint takes_codes, keeps_codes, stochastic, stages_stochastically, skips_zeros
    bint plain             # one block of floats, with nothing to stage or to deliver
    int staged_bits
    uint32_t stream

    Call call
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
