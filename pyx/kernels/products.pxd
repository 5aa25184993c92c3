# Sums of products in either arithmetic, for Linear and the convolutions.

from libc.math cimport fabsf
from libc.stdint cimport INT32_MAX, int64_t

from packgrad.core.kernel cimport Call, Operand
from packgrad.core.rules cimport pg_round_half_away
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


cdef inline float bias_at(const Operand* bias, Py_ssize_t index) noexcept nogil:
    return bias.values[index] * bias.scale if bias != NULL else 0


cdef inline int64_t seed_for(const Call* call, float bias) noexcept nogil:
    """A bias as a code of the result, or 0 if that is not in codes."""
    if not call.gives_codes:
        return 0
    bias /= call.scale
    return pg_round_half_away(bias) if fabsf(bias) < INT32_MAX // 2 else <int64_t>bias


cdef inline float value_of(const Call* call, float scale, float total, float bias) noexcept nogil:
    return <float>(<double>total * scale * call.operands[1].scale) + bias


cdef inline float finish_sum(
    const Call* call, float scale, int64_t total, const Operand* bias, Py_ssize_t index
) noexcept nogil:
    """`finish_sums` for a single one."""
    cdef float offset = bias_at(bias, index), result = <float>(total + seed_for(call, offset))
    return result if call.gives_codes else value_of(call, scale, result, offset)


cdef inline void* carve(char* work, Py_ssize_t* used, Py_ssize_t nbytes) noexcept nogil:
    """The next `nbytes` of a kernel's scratch. With `work` NULL it only counts."""
    cdef Py_ssize_t start = used[0]
    used[0] += (nbytes + 4 * PG_MAX_LANES - 1) & -(4 * PG_MAX_LANES)
    return work + start if work != NULL else NULL
