"""Sums of products in either arithmetic.

On codes, a kernel first pairs both factors along the depth, then multiplies into integer sums,
and last turns those into its raw result. Short sums take 32 bits and lie in the result's own
memory; long ones take 64, in scratch.
"""

from libc.float cimport FLT_MAX, FLT_MIN
from libc.stdint cimport INT32_MAX, int16_t

from packgrad.core.simd cimport PG_ADD, PG_FRESH, vec

# Half the range of int64, which leaves the other half to the sum.
cdef float LARGEST_SEED = 2.0 ** 62


cdef void pair_along(
    const float* codes, Py_ssize_t count, Py_ssize_t distance, float* pairs
) noexcept nogil:
    """For `pg_product.a`: pairs every code with the one `distance` further on, or with 0."""
    cdef Py_ssize_t paired = max(count - distance, 0)
    vec.pair(codes, codes + count - paired, paired, pairs)
    vec.pair(codes + paired, NULL, count - paired, pairs + paired)


cdef inline Py_ssize_t terms_in_32_bits(const Call* call) noexcept nogil:
    return INT32_MAX >> (call.operands[0].bits + call.operands[1].bits - 2)


cdef bint needs_wide_sums(const Call* call, Py_ssize_t terms) noexcept nogil:
    """Whether this many products can pass half the range of 32 bits."""
    return call.integer and terms > terms_in_32_bits(call) // 2


cdef void multiply(const pg_product* p, const Call* call) noexcept nogil:
    """The product of operands 0 and 1. Codes come paired, and `p.out` then holds integers.

    `p.depth` counts codes even then, but the strides in depth lead from one pair to the next.
    """
    if not call.integer:
        vec.product(p)
        return
    cdef pg_product piece = p[0]
    cdef Py_ssize_t left = (p.depth + 1) // 2
    cdef Py_ssize_t safe_depth = left
    if p.wide:
        safe_depth = terms_in_32_bits(call) // (2 * max(p.tap_count, 1))
    if safe_depth == 0:
        piece.depth = left
        multiply_wide(&piece)
        return
    while True:
        piece.depth = min(left, safe_depth)
        vec.pair_product(&piece)
        left -= piece.depth
        if left == 0:
            return
        piece.a += piece.depth * piece.a_depth
        piece.b += piece.depth * piece.b_depth
        piece.start = PG_ADD


cdef void multiply_wide(const pg_product* p) noexcept nogil:
    """For codes so wide that one step in depth could overflow 32 bits."""
    cdef Py_ssize_t row, line, i, depth, tap
    cdef const int16_t* a
    cdef const int16_t* b
    cdef int64_t* out
    cdef int64_t total
    for row in range(p.rows):
        for line in range(p.lines):
            for i in range(p.width):
                out = <int64_t*>p.out + row * p.out_row + line * p.out_line + i * p.out_step
                total = 0 if p.start == PG_FRESH else out[0]
                for depth in range(p.depth):
                    for tap in range(p.tap_count):
                        a = <const int16_t*>(p.a + row * p.a_row + depth * p.a_depth)
                        b = <const int16_t*>(p.b + line * p.b_line + depth * p.b_depth + i)
                        a += 2 * p.taps[tap].a
                        b += 2 * p.taps[tap].b
                        total += <int64_t>a[0] * b[0] + <int64_t>a[1] * b[1]
                out[0] = total


cdef void choose_result(
    Call* call, float scale, bint all_zero, const Operand* bias, Py_ssize_t bias_size
) noexcept nogil:
    """Decides what sums of codes at `scale` times operand 1's codes become.

    They stay codes unless their scale cannot carry the bias, which may be NULL. The scale of an
    input that is `all_zero` is arbitrary, and would round the bias away.
    """
    cdef float largest
    call.scale = scale * call.operands[1].scale
    call.gives_codes = FLT_MIN <= call.scale <= FLT_MAX
    if call.gives_codes and bias != NULL:
        vec.magnitudes(bias.values, bias_size, bias_size, &largest)
        call.gives_codes = not all_zero and largest * bias.scale / call.scale < LARGEST_SEED


cdef void finish_sums(
    const Call* call, float scale, const int64_t* sums, Py_ssize_t count, const Operand* bias,
    Py_ssize_t index, float* out
) noexcept nogil:
    """Writes sums that share element `index` of the bias, as `choose_result` decided.

    If `sums` is NULL they are not wide, and lie in `out`.
    """
    cdef float offset = bias_at(bias, index)
    cdef const void* source = <const void*>out if sums == NULL else <const void*>sums
    cdef Py_ssize_t i
    vec.sums_to_floats(source, sums != NULL, count, seed_for(call, offset), out)
    if not call.gives_codes:
        for i in range(count):
            out[i] = value_of(call, scale, out[i], offset)
