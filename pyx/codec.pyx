"""The codecs: one route for every format, steered by the tensor's description."""

from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t

from packgrad.core.rules cimport pg_count_at_ends, pg_highest_code, pg_lowest_code, pg_scale_stays
from packgrad.core.simd cimport pg_rounding, vec


cdef enum:
    # Groups measured and rounded per call of a primitive: one alone would be mostly overhead.
    GROUPS_AT_ONCE = 64


cdef void read_values(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float factor, bint add, float* out
) noexcept nogil:
    """Writes or adds decoded values. `factor` goes into the scale, where there is one."""
    if t.scale == NULL:
        vec.scale(<const float*>t.data + first, count, factor, add, out)
    else:
        vec.decode(t, first, count, factor, add, out)


cdef void read_codes(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* out
) noexcept nogil:
    """Writes code plus zero point, for a tensor with one scale."""
    cdef float one = 1
    cdef pg_tensor unscaled = t[0]
    unscaled.scale = &one
    vec.decode(&unscaled, first, count, 1, False, out)


cdef bint widen(Span* span, const float* values, Py_ssize_t count, float slack) noexcept nogil:
    """Makes `span` cover the values; False if one is not finite.

    Up to a magnitude of `slack` it may be symmetric, which saves a pass.
    """
    cdef float low, high
    if count == 0:
        return True
    vec.magnitudes(values, count, count, &high)
    if not high <= FLT_MAX:
        return False
    low = -high
    if high > slack:
        vec.ranges(values, count, count, &low, &high)
    span.low = min(span.low, low)
    span.high = max(span.high, high)
    return True


cdef inline pg_rounding rounding_for(
    const pg_tensor* t, Py_ssize_t first, const Encoding* how
) noexcept nogil:
    return pg_rounding(
        1, NULL, NULL, t.group, pg_lowest_code(t), pg_highest_code(t), how.stochastic, how.key,
        first, how.steady
    )


cdef void round_codes(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, const float* values,
    const Mapping* mapping, const Encoding* how, void* codes
) noexcept nogil:
    """The codes that `t` would hold for its elements from `first` on, one int32 each."""
    cdef pg_rounding rounding = rounding_for(t, first, how)
    rounding.factor = mapping.factor
    rounding.scale = &mapping.divisor
    rounding.zero = &mapping.grid.zero if t.zero != NULL else NULL
    vec.quantize(values, count, &rounding, <int32_t*>codes)


cdef void lift(float* values, Py_ssize_t count, float least) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = max(values[i], least)


cdef void write_mapped(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* values, const Mapping* mapping,
    const Encoding* how
) noexcept nogil:
    """Stores elements from `first`, a multiple of 8, using up `values`.

    The grid goes in with the last element: until then, the codes not yet replaced need the old one.
    """
    if mapping.least > 0:
        lift(values, count, mapping.least)
    if t.stored_bits == 32:
        round_codes(t, first, count, values, mapping, how, <int32_t*>t.data + first)
    else:
        round_codes(t, first, count, values, mapping, how, values)
        vec.pack(<int32_t*>values, count, t.bits, t.data + first // 8 * t.bits)
    if first + count == t.size:
        t.scale[0] = mapping.grid.scale
        if t.zero != NULL:
            t.zero[0] = mapping.grid.zero


cdef bint scales_stay(
    const float* scales, const float* magnitudes, Py_ssize_t count, float highest
) noexcept nogil:
    cdef int stay = 1
    cdef Py_ssize_t i
    for i in range(count):
        stay &= pg_scale_stays(scales[i], magnitudes[i], highest)
    return stay


cdef bint choose_grids(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* values, const Encoding* how
) noexcept nogil:
    """Stores the grids of up to GROUPS_AT_ONCE groups; False if a value is not finite."""
    cdef float[GROUPS_AT_ONCE] lows, highs
    cdef Py_ssize_t group = first // t.group, groups = (count + t.group - 1) // t.group, i
    cdef Py_ssize_t start, size
    cdef Span span = PG_EMPTY_SPAN
    cdef Mapping mapping
    vec.magnitudes(values, count, t.group, highs)
    if t.zero == NULL and not (how.keep_scale or how.never_zero or how.steady):
        return vec.symmetric_scales(
            highs, groups, pg_highest_code(t), how.stochastic, t.scale + group
        )
    if t.zero == NULL and how.steady and not how.reviews:
        if scales_stay(t.scale + group, highs, groups, pg_highest_code(t)):
            return True
    for i in range(groups):
        if not highs[i] <= FLT_MAX:
            return False
    vec.ranges(values, count, t.group, lows, highs)
    for i in range(groups):
        start = i * t.group
        size = min(t.group, count - start)
        span.low, span.high = lows[i], highs[i]
        if how.reviews:
            span.at_ends = pg_count_at_ends(t, first + start, values + start, size)
        pg_map_values(t, first + start, span, how, &mapping)
        t.scale[group + i] = mapping.grid.scale
        if t.zero != NULL:
            t.zero[group + i] = mapping.grid.zero
        if mapping.least > 0:
            lift(values + start, size, mapping.least)
    return True


cdef bint write_groups(
    const pg_tensor* t, Py_ssize_t first, Py_ssize_t count, float* values, const Encoding* how
) noexcept nogil:
    """Stores whole groups, using up `values`; False, part of the way, if one is not finite."""
    cdef pg_rounding rounding = rounding_for(t, first, how)
    cdef Py_ssize_t end = first + count, group = first // t.group
    while first < end:
        count = min(end - first, GROUPS_AT_ONCE * t.group)
        if not choose_grids(t, first, count, values, how):
            return False
        rounding.first = first
        rounding.scale = t.scale + group
        rounding.zero = t.zero + group if t.zero != NULL else NULL
        if t.stored_bits == 32:
            vec.quantize(values, count, &rounding, <int32_t*>t.data + first)
        else:
            vec.quantize(values, count, &rounding, <int32_t*>values)
            vec.pack(<int32_t*>values, count, t.bits, t.data + first * t.bits // 8)
        first += count
        values += count
        group += GROUPS_AT_ONCE
    return True
