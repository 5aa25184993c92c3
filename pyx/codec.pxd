# Between floats and stored tensors. Only the funnel calls the functions that write.

from libc.stdint cimport int32_t, uint32_t

from packgrad.core.rules cimport pg_grid, pg_tensor


cdef extern from "portable/runtime/mapping.h" nogil:
    ctypedef struct Encoding "pg_encoding":
        bint stochastic, keep_scale, never_zero, steady, reviews
        uint32_t key

    ctypedef struct Span "pg_span":
        float low, high
        int32_t at_ends

    ctypedef struct Mapping "pg_mapping":
        float factor, divisor, least
        pg_grid grid

    const Span PG_EMPTY_SPAN
    void pg_map_values(const pg_tensor*, int first, Span, const Encoding*, Mapping*)
    bint pg_map_codes(const pg_tensor*, Span, float scale, bint keep, const Encoding*, Mapping*)
    void pg_clear(const pg_tensor*)


cdef void read_values(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float factor, bint add, float* out
) noexcept nogil
cdef void read_codes(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* out
) noexcept nogil

cdef bint widen(Span* span, const float* values, Py_ssize_t count, float slack) noexcept nogil

cdef void round_codes(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, const float* values,
    const Mapping* mapping, const Encoding* how, void* codes
) noexcept nogil
cdef void write_mapped(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* values, const Mapping* mapping,
    const Encoding* how
) noexcept nogil
cdef bint write_groups(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* values, const Encoding* how
) noexcept nogil
