"""The funnel's first phase: operands become the plain floats or codes that a kernel reads."""

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from packgrad.core.codec cimport (
    PG_EMPTY_SPAN, Encoding, Span, pg_map_codes, pg_map_values, read_codes, read_values,
    round_codes, widen
)
from packgrad.core.funnel cimport Source, sample_of
from packgrad.core.kernel cimport Operand
from packgrad.core.rules cimport pg_highest_code, pg_noise_key, pg_tensor


cdef bint stage(BoundOp* op, Py_ssize_t sample, Py_ssize_t samples) noexcept nogil:
    """Points `op.call` at its block of every operand; False if one cannot be encoded."""
    cdef Source* source
    cdef Operand* operand
    cdef pg_tensor t
    cdef Py_ssize_t first, count, s
    cdef float factor
    cdef int index
    for index in range(op.orders.operand_count):
        source = &op.sources[index]
        operand = &op.call.operands[index]
        first = op.call.first * source.row
        factor = op.call.clock.mean_factor if op.orders.summed >> index & 1 else 1
        if source.staged == NULL:
            operand.values = (
                <const float*>(source.stored.tensor.data + sample * source.stored.stride) + first
            )
            operand.scale = factor
            continue
        s = sample if source.stored.stride else 0
        if source.row == 0 and source.sample == s:
            continue
        count = op.call.rows * source.row if source.row else source.stored.tensor.size
        operand.values = source.staged
        operand.stride = count if source.stored.stride else 0
        if op.orders.integer:
            if not stage_codes(op, index, s, first, count):
                return False
        else:
            source.sample = s
            for s in range(samples if source.stored.stride else 1):
                t = sample_of(&source.stored, sample + s)
                read_values(&t, first, count, factor, False, source.staged + s * count)
    return True


cdef inline bint has_codes(const pg_tensor* t, const Source* source) noexcept nogil:
    return t.scale != NULL and not source.stored.grouped


cdef inline void load(
    const pg_tensor* t, Source* source, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    if has_codes(t, source):
        read_codes(t, first, count, source.staged)
    else:
        read_values(t, first, count, 1, False, source.staged)


cdef bint stage_codes(
    BoundOp* op, int index, Py_ssize_t sample, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Symmetric codes are only unpacked. Any other operand is brought to `staged_bits`."""
    cdef Source* source = &op.sources[index]
    cdef Operand* operand = &op.call.operands[index]
    cdef pg_tensor t = sample_of(&source.stored, sample)
    cdef pg_tensor codes
    cdef Encoding how = Encoding(op.orders.stages_stochastically, False, False, False, False, 0)
    cdef float scale

    if has_codes(&t, source) and t.zero == NULL:
        source.sample = sample
        if op.call.integer:
            read_codes(&t, first, count, source.staged)
            operand.scale = t.scale[0]
            operand.bits = t.bits
        else:
            read_values(&t, first, count, 1, False, source.staged)
        return True

    cdef int bits = op.orders.staged_bits
    codes = pg_tensor(<uint8_t*>source.staged, &scale, NULL, count, t.size, bits, 32)
    cdef bint measured = source.sample == sample
    if not measured and not choose_mapping(&t, source, count, &codes, &how):
        return False
    source.sample = sample
    if measured or count < t.size:  # otherwise measuring has just loaded it
        load(&t, source, first, count)
    if how.stochastic:
        how.key = pg_noise_key(op.call.clock.seed, op.call.tick, op.orders.noise + 1 + index)
    round_codes(&codes, first, count, source.staged, &source.mapping, &how, source.staged)
    scale = source.mapping.grid.scale
    if op.call.integer:
        operand.scale = scale
        operand.bits = bits
        scale = 1
    read_values(&codes, 0, count, 1, False, source.staged)
    return True


cdef bint choose_mapping(
    const pg_tensor* t, Source* source, Py_ssize_t piece, const pg_tensor* codes,
    const Encoding* how
) noexcept nogil:
    """Measures the whole operand, `piece` elements at a time."""
    cdef Span span = PG_EMPTY_SPAN
    cdef float slack = pg_highest_code(codes) if has_codes(t, source) else INFINITY
    cdef Py_ssize_t first = 0, count
    while first < t.size:
        count = min(piece, t.size - first)
        load(t, source, first, count)
        if not widen(&span, source.staged, count, slack):
            return False
        first += count
    if has_codes(t, source):
        return pg_map_codes(codes, span, t.scale[0], True, how, &source.mapping)
    pg_map_values(codes, 0, span, how, &source.mapping)
    return True
