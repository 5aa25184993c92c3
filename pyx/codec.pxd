# Between floats and stored tensors. Only the funnel calls the functions that write.

from libc.stdint cimport uint32_t

from packgrad.core.rules cimport pg_grid, pg_tensor


ctypedef struct Encoding:
    bint stochastic
    uint32_t key     # of the noise
    bint keep_scale  # the `fixed` mode
    bint never_zero  # no value may round below one step, unless its whole group is 0

ctypedef struct Span:
    float low, high

# code = round(value * factor / divisor - grid.zero), and the code then belongs to `grid`.
ctypedef struct Mapping:
    float factor, divisor
    pg_grid grid
    float least  # if positive, smaller values are raised to it


cdef void read_values(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float factor, bint add, float* out
) noexcept nogil
cdef void read_codes(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* out
) noexcept nogil

cdef Span empty_span() noexcept nogil
cdef bint widen(Span* span, const float* values, Py_ssize_t count, float slack) noexcept nogil
cdef Mapping map_values(const pg_tensor* t, Span span, const Encoding* how) noexcept nogil
cdef bint map_codes(
    const pg_tensor* t, Span span, float scale, bint keep, const Encoding* how, Mapping* mapping
) noexcept nogil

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
cdef void clear(const pg_tensor* t) noexcept nogil
