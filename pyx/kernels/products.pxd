# Sums of products in either arithmetic, for Linear and the convolutions.

from libc.stdint cimport int64_t

from packgrad.core.kernel cimport Call, Operand
from packgrad.core.simd cimport PG_MAX_LANES, pg_product


cdef void pair_along(
    const float* codes, Py_ssize_t count, Py_ssize_t distance, float* pairs
) noexcept nogil
cdef bint needs_wide_sums(const Call* call, Py_ssize_t terms) noexcept nogil
cdef void multiply(const pg_product* p, const Call* call) noexcept nogil

cdef void choose_result(
    Call* call, float scale, bint all_zero, const Operand* bias, Py_ssize_t bias_size
) noexcept nogil
cdef void finish_sums(
    const Call* call, float scale, const int64_t* sums, Py_ssize_t count, const Operand* bias,
    Py_ssize_t index, float* out
) noexcept nogil


cdef inline void* carve(char* work, Py_ssize_t* used, Py_ssize_t nbytes) noexcept nogil:
    """The next `nbytes` of a kernel's scratch. With `work` NULL it only counts."""
    cdef Py_ssize_t start = used[0]
    used[0] += (nbytes + 4 * PG_MAX_LANES - 1) & -(4 * PG_MAX_LANES)
    return work + start if work != NULL else NULL
