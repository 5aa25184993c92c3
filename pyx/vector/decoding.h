/* Codes to floats. Eight codes of any width fill whole bytes, so the vector loops take multiples of
 * eight, and leave ragged ends to the scalar rules. */

enum { AS_WORDS, AS_BYTES, AS_NIBBLES, AS_FIELDS };

/* `count` codes from number `first` on, which is below 8, of those at `p`. */
INLINE ints unpacked(const uint8_t *p, int first, const int count, int bits, int32_t mask, const int layout) {
    if (layout == AS_WORDS) return (ints)load_first(p + 4 * first, count);
    if (layout == AS_BYTES) return load_bytes(p + first, count);
    const ints position = (LANE_INDEX + first) * bits;
    const words at_top = layout == AS_NIBBLES
                             ? (words)splat_int(load_word(p)) << (words)(32 - bits - position)
                             : words_at(p, position >> 3, count / 8 * bits) << (words)(32 - bits - (position & 7));
    return ((ints)at_top >> splat_int(32 - bits)) & mask;
}

enum { LONG_RUN = LANES == 16 ? 64 : 32 };

/* A multiple of eight codes, of which each eight take `width` bytes. */
INLINE void decode_run(const uint8_t *p, const int count, ptrdiff_t width, int32_t mask, float zero, floats step,
                       const int add, float *out, const int layout) {
    const int lanes = count < LANES ? count : LANES;
    UNROLLED for (int i = 0; i < count; i += LANES) {
        floats value = to_floats(unpacked(p + i / 8 * width, i % 8, lanes, (int)width, mask, layout));
        value = (layout >= AS_NIBBLES ? value + zero : value) * step;
        store_first(out + i, add ? load_first(out + i, lanes) + value : value, lanes);
    }
}

/* The whole runs from `i` to `stop`, in groups that are a power of two of runs. Returns where they end. */
INLINE ptrdiff_t decode_runs(const pg_tensor *t, ptrdiff_t i, ptrdiff_t stop, const int run, ptrdiff_t width,
                             int32_t mask, float factor, const int add, float *out, const int layout) {
    const int shift = __builtin_ctzll((uint64_t)t->group);
    for (const uint8_t *p = t->data + (i >> 3) * width; i <= stop - run; i += run, out += run, p += run / 8 * width) {
        const float zero = layout >= AS_NIBBLES && t->zero ? (float)t->zero[i >> shift] : 0.0f;
        decode_run(p, run, width, mask, zero, splat(t->scale[i >> shift]) * factor, add, out, layout);
    }
    return i;
}

static __attribute__((noinline)) void decode_singly(const pg_tensor *t, ptrdiff_t first, ptrdiff_t end, float zero,
                                                    float step, int add, float *out) {
    for (ptrdiff_t i = first; i < end; i++, out++) {
        const float value = ((float)pg_read_code(t, i) + zero) * step;
        *out = add ? *out + value : value;
    }
}

INLINE void decode_as(const pg_tensor *source, ptrdiff_t first, ptrdiff_t count, float factor, const int add,
                      float *out, const int layout) {
    const pg_tensor t = *source;
    const ptrdiff_t end = first + count, bytes = (t.size * t.stored_bits + 7) / 8;
    const ptrdiff_t width = layout == AS_WORDS ? 32 : layout == AS_BYTES ? 8 : t.bits;
    const ptrdiff_t reach = layout == AS_FIELDS ? WORDS_AT_REACH(width) : layout == AS_NIBBLES ? 4 : width;
    const ptrdiff_t readable = bytes < reach ? 0 : ((bytes - reach) / width + 1) * 8;
    const int32_t mask = t.zero ? pg_highest_code(&t) : -1;
    const int shift = __builtin_ctzll((uint64_t)t.group);
    for (ptrdiff_t i = first, group = first / t.group; i < end; group++) {
        if (t.group == (ptrdiff_t)1 << shift && (t.group | i) % LONG_RUN == 0) { /* none of the care below is needed */
            const ptrdiff_t stop = least(end, readable);
            if (layout == AS_BYTES && LONG_RUN < 64 && (t.group | i) % 64 == 0) /* bytes cost less than their scale */
                i = decode_runs(&t, i, stop, 64, width, mask, factor, add, out + (i - first), layout);
            i = decode_runs(&t, i, stop, LONG_RUN, width, mask, factor, add, out + (i - first), layout);
            if (i == end) break;
            group = i >> shift;
        }
        const ptrdiff_t stop = least(end, (group + 1) * t.group), vector_stop = least(stop, readable);
        const floats step = splat(t.scale[group]) * factor;
        const float zero = t.zero ? (float)t.zero[group] : 0.0f;
        if (i & 7) {
            const ptrdiff_t aligned = least(stop, (i | 7) + 1);
            decode_singly(source, i, aligned, zero, step[0], add, out + (i - first));
            i = aligned;
        }
        const uint8_t *p = t.data + (i >> 3) * width;
        for (; i + LONG_RUN <= vector_stop; i += LONG_RUN, p += LONG_RUN / 8 * width)
            decode_run(p, LONG_RUN, width, mask, zero, step, add, out + (i - first), layout);
        for (; LANES == 16 && i + LANES <= vector_stop; i += LANES, p += LANES / 8 * width)
            decode_run(p, LANES, width, mask, zero, step, add, out + (i - first), layout);
        for (; i + 8 <= vector_stop; i += 8, p += width)
            decode_run(p, 8, width, mask, zero, step, add, out + (i - first), layout);
        if (i < stop) decode_singly(source, i, stop, zero, step[0], add, out + (i - first));
        i = stop;
    }
}

INLINE void decode_any(const pg_tensor *t, ptrdiff_t first, ptrdiff_t count, float factor, const int add, float *out) {
    if (t->stored_bits == 32) decode_as(t, first, count, factor, add, out, AS_WORDS);
    else if (t->bits == 8 && !t->zero) decode_as(t, first, count, factor, add, out, AS_BYTES);
    else if (t->bits <= 4 && LANES <= 8) decode_as(t, first, count, factor, add, out, AS_NIBBLES);
    else decode_as(t, first, count, factor, add, out, AS_FIELDS);
}

/* Writes or adds `count` values from `first` on, with every scale multiplied by `factor`. */
static void decode(const pg_tensor *t, ptrdiff_t first, ptrdiff_t count, float factor, int add, float *out) {
    if (add) decode_any(t, first, count, factor, 1, out);
    else decode_any(t, first, count, factor, 0, out);
}
