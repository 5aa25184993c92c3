/* Unpacking, measuring, rounding and packing. Eight codes of any width fill whole bytes, so the
 * vector loops take eight at a time and leave ragged ends to the scalar rules. */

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

static __attribute__((noinline)) void decode_singly(const pg_tensor *t, ptrdiff_t first, ptrdiff_t end, float zero, float step,
                          int add, float *out) {
    for (ptrdiff_t i = first; i < end; i++, out++) {
        const float value = ((float)pg_read_code(t, i) + zero) * step;
        *out = add ? *out + value : value;
    }
}

INLINE void decode_as(const pg_tensor *source, ptrdiff_t first, ptrdiff_t count, float factor,
                      const int add, float *out, const int layout) {
    const pg_tensor t = *source;
    const ptrdiff_t end = first + count, bytes = (t.size * t.stored_bits + 7) / 8;
    const ptrdiff_t width = layout == AS_WORDS ? 32 : layout == AS_BYTES ? 8 : t.bits;
    const ptrdiff_t reach = layout == AS_FIELDS && WORDS_AT_REACH ? WORDS_AT_REACH : layout == AS_NIBBLES ? 4 : width;
    const ptrdiff_t readable = bytes < reach ? 0 : ((bytes - reach) / width + 1) * 8;
    const int32_t mask = t.zero ? pg_highest_code(&t) : -1;
    const int shift = __builtin_ctzll((uint64_t)t.group);
    for (ptrdiff_t i = first, group = first / t.group; i < end; group++) {
        if (t.group == (ptrdiff_t)1 << shift && (t.group | i) % LONG_RUN == 0) { /* none of the care below is needed */
            const uint8_t *p = t.data + (i >> 3) * width;
            for (float *to = out + (i - first); i + LONG_RUN <= least(end, readable); i += LONG_RUN, to += LONG_RUN) {
                const float zero = layout >= AS_NIBBLES && t.zero ? (float)t.zero[i >> shift] : 0.0f;
                decode_run(p, LONG_RUN, width, mask, zero, splat(t.scale[i >> shift] * factor), add, to, layout);
                p += LONG_RUN / 8 * width;
            }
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

INLINE void decode_any(const pg_tensor *t, ptrdiff_t first, ptrdiff_t count, float factor, const int add,
                       float *out) {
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

/* Compared as integers, NaN is on top. */
INLINE floats larger(floats a, floats b) { return (floats)greater_int((ints)a, (ints)b); }
INLINE floats unsigned_of(floats v) { return (floats)((ints)v & INT32_MAX); }

/* The largest |x| of each group, or NaN if it holds one. */
static void magnitudes(const float *x, ptrdiff_t count, ptrdiff_t group, float *largest) {
    floats best[4];
    if (group % LANES == 0)
        for (; count >= 4 * group; count -= 4 * group, x += 4 * group, largest += 4) {
            UNROLLED for (int k = 0; k < 4; k++) best[k] = unsigned_of(load(x + k * group));
            for (ptrdiff_t i = LANES; i < group; i += LANES)
                UNROLLED for (int k = 0; k < 4; k++) best[k] = larger(best[k], unsigned_of(load(x + k * group + i)));
            FOLD_FOUR(best, larger);
            store_quad(largest, first_quad(best[0]));
        }
    for (ptrdiff_t i = 0; i < count; largest++) {
        const ptrdiff_t stop = least(count, i + group);
        UNROLLED for (int k = 0; k < 4; k++) best[k] = splat(0.0f);
        for (; i + 4 * LANES <= stop; i += 4 * LANES)
            UNROLLED for (int k = 0; k < 4; k++) best[k] = larger(best[k], unsigned_of(load(x + i + k * LANES)));
        for (; i + LANES <= stop; i += LANES) best[0] = larger(best[0], unsigned_of(load(x + i)));
        if (i < stop) best[1] = larger(best[1], unsigned_of(load_first(x + i, stop - i)));
        best[0] = larger(larger(best[0], best[1]), larger(best[2], best[3]));
        FOLD(best[0], larger);
        *largest = best[0][0];
        i = stop;
    }
}

/* The least and greatest of each group of finite values. */
static void ranges(const float *x, ptrdiff_t count, ptrdiff_t group, float *low, float *high) {
    for (ptrdiff_t i = 0; i < count;) {
        const ptrdiff_t stop = least(count, i + group);
        floats lows = splat(x[i]), highs = lows;
        for (; i + LANES <= stop; i += LANES) {
            lows = lesser(lows, load(x + i));
            highs = greater(highs, load(x + i));
        }
        if (i < stop) {
            const floats rest = choose(LANE_INDEX < (int32_t)(stop - i), load_first(x + i, stop - i), lows);
            lows = lesser(lows, rest);
            highs = greater(highs, rest);
        }
        FOLD(lows, lesser);
        FOLD(highs, greater);
        *low++ = lows[0];
        *high++ = highs[0];
        i = stop;
    }
}

/* How many values come before the first that is not 0. */
static ptrdiff_t leading_zeros(const float *x, ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        ints any = splat_int(0);
        UNROLLED for (int lane = 0; lane < 4 * LANES; lane += LANES) any |= (ints)load(x + i + lane);
        if (lane_bits((any & INT32_MAX) != 0)) break;
    }
    for (; i < count; i += LANES) {
        const unsigned nonzero = lane_bits((ints)unsigned_of(load_first(x + i, least(LANES, count - i))) != 0);
        if (nonzero) return i + __builtin_ctz(nonzero);
    }
    return count;
}

/* pg_symmetric_scale of each magnitude. Returns 0, part of the way, if one is not finite. */
static int symmetric_scales(const float *largest, ptrdiff_t count, int32_t highest, int stochastic, float *scales) {
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const ptrdiff_t lanes = least(LANES, count - i);
        const floats magnitude = lanes == LANES ? load(largest + i) : load_first(largest + i, lanes);
        const floats plain = choose(magnitude == 0, splat(1.0f), magnitude / (float)highest);
        if (lane_bits((plain >= FLT_MIN) & (magnitude < FLT_MAX / 4)) == (1u << LANES) - 1) {
            if (lanes == LANES) store(scales + i, plain);
            else store_first(scales + i, plain, lanes);
            continue;
        }
        for (ptrdiff_t k = i; k < i + lanes; k++) {
            if (!(largest[k] <= FLT_MAX)) return 0;
            scales[k] = pg_symmetric_scale(largest[k], highest, stochastic);
        }
    }
    return 1;
}

enum { BY_SCALE, BY_FACTOR, BY_BOTH_AND_ZERO };

typedef struct {
    float factor, step, zero;
    ints lowest, highest;
    words state, advance; /* of the noise */
} rounder;

INLINE floats on_grid(floats x, const rounder *r, const int mapping) {
    return mapping == BY_SCALE ? x / r->step : mapping == BY_FACTOR ? x * r->factor : x * r->factor / r->step - r->zero;
}

INLINE ints rounded(floats x, const rounder *r, const int stochastic) {
    const ints code = stochastic ? rounded_by_noise(x, r->state)
                                 : truncated(x + (floats)(((ints)x & INT32_MIN) | (ints)splat(PG_ALMOST_HALF)));
    return lesser_int(greater_int(code, r->lowest), r->highest);
}

INLINE void quantize_vectors(const float *x, rounder *r, const int vectors, int32_t *codes, const int stochastic,
                             const int mapping) {
    floats mapped[4]; /* the divisions start together, so that the rest can hide their latency */
    UNROLLED for (int v = 0; v < vectors; v++) {
        mapped[v] = on_grid(load(x + v * LANES), r, mapping);
        IN_REGISTER(mapped[v]);
    }
    UNROLLED for (int v = 0; v < vectors; v++, r->state += r->advance)
        store(codes + v * LANES, (floats)rounded(mapped[v], r, stochastic));
}

INLINE void quantize_as(const float *x, ptrdiff_t count, const pg_rounding *rounding, int32_t *codes,
                        const int stochastic, const int mapping) {
    const ptrdiff_t group = rounding->group;
    const float *scale = rounding->scale;
    const int32_t *zero = mapping == BY_BOTH_AND_ZERO ? rounding->zero : NULL;
    rounder r = {rounding->factor, 0, 0, splat_int(rounding->lowest), splat_int(rounding->highest),
                 noise_state(rounding->key, rounding->first), (words){0} + (uint32_t)LANES * PG_INDEX_STEP};
    ptrdiff_t i = 0;
    IN_REGISTER(r.advance);
    while (group % (4 * LANES) == 0 && i + group <= count) { /* whole groups need none of the care below */
        const ptrdiff_t stop = i + group;
        r.step = *scale++, r.zero = zero ? (float)*zero++ : 0.0f;
        do quantize_vectors(x + i, &r, 4, codes + i, stochastic, mapping);
        while ((i += 4 * LANES) < stop);
    }
    while (i < count) {
        const ptrdiff_t stop = least(count, i + group);
        r.step = *scale++, r.zero = zero ? (float)*zero++ : 0.0f;
        for (; i + 4 * LANES <= stop; i += 4 * LANES) quantize_vectors(x + i, &r, 4, codes + i, stochastic, mapping);
        for (; i + LANES <= stop; i += LANES) quantize_vectors(x + i, &r, 1, codes + i, stochastic, mapping);
        if (i < stop) {
            const floats rest = choose(LANE_INDEX < (int32_t)(stop - i), load_first(x + i, stop - i), splat(x[i]));
            store_first(codes + i, (floats)rounded(on_grid(rest, &r, mapping), &r, stochastic), stop - i);
            r.state += (uint32_t)(stop - i) * PG_INDEX_STEP;
            i = stop;
        }
    }
}

INLINE void quantize_any(const float *x, ptrdiff_t count, const pg_rounding *r, int32_t *codes,
                         const int stochastic) {
    if (!r->zero && count <= r->group && *r->scale == 1.0f) quantize_as(x, count, r, codes, stochastic, BY_FACTOR);
    else if (!r->zero && r->factor == 1.0f) quantize_as(x, count, r, codes, stochastic, BY_SCALE);
    else quantize_as(x, count, r, codes, stochastic, BY_BOTH_AND_ZERO);
}

static void quantize(const float *x, ptrdiff_t count, const pg_rounding *rounding, int32_t *codes) {
    if (rounding->stochastic) quantize_any(x, count, rounding, codes, 1);
    else quantize_any(x, count, rounding, codes, 0);
}

/* Neighbours merge in pairs until each 64-bit lane holds four codes; two lanes make `bits` bytes.
 * Stores without masks overshoot, so the last bytes are left to the caller. Returns the codes done. */
INLINE ptrdiff_t pack_fields(const int32_t *codes, ptrdiff_t count, int bits, uint8_t *stream, const int wide) {
    const ptrdiff_t bytes = count * bits / 8, overshoot = LANES == 16 ? bits : wide ? 16 : 8;
    const int32_t mask = (1 << bits) - 1;
    ptrdiff_t i = 0;
    for (; i + 2 * LANES <= count && (i + 2 * LANES - 8) / 8 * bits + overshoot <= bytes; i += 2 * LANES) {
        const words singles = halved((ints)load(codes + i) & mask, (ints)load(codes + i + LANES) & mask);
        const longs twos = (longs)((singles & 0xFFFF) | (singles >> 16) << bits);
        const longs fours = (twos & 0xFFFFFFFF) | (twos >> 32) << (2 * bits);
#if LANES == 16
        const longs next = (longs)SHUFFLE_QUADS(fours, fours, 2, 3, 0, 1);
        const longs low = fours | next << (4 * bits - 1) << 1, high = fours >> (64 - 4 * bits);
        store_quad_starts(stream, (longs)SHUFFLE_QUADS(low, high, 0, 1, 2, 3), bits);
        stream += 4 * bits;
#else
        UNROLLED for (int lane = 0; lane < LANES / 2; lane += 2, stream += bits) {
            const uint64_t low = fours[lane] | fours[lane + 1] << (4 * bits - 1) << 1;
            const uint64_t high = fours[lane + 1] >> (64 - 4 * bits);
            memcpy(stream, &low, 8);
            if (wide) memcpy(stream + 8, &high, 8);
        }
#endif
    }
    return i;
}

/* Packs codes from a byte boundary on, and touches no byte after them. */
static void pack(const int32_t *codes, ptrdiff_t count, int bits, uint8_t *stream) {
    ptrdiff_t i = 0;
    if (bits == 8)
        for (; i + 4 * LANES <= count; i += 4 * LANES)
            store(stream + i, (floats)quartered((ints)load(codes + i), (ints)load(codes + i + LANES),
                                                (ints)load(codes + i + 2 * LANES),
                                                (ints)load(codes + i + 3 * LANES)));
    else if (bits == 1)
        for (; i + 4 * LANES <= count; i += 4 * LANES) {
            ints set[4];
            UNROLLED for (int v = 0; v < 4; v++) set[v] = (ints)((words)load(codes + i + v * LANES) << 31);
            const uint64_t packed = bits_of_four(set[0], set[1], set[2], set[3]);
            memcpy(stream + i / 8, &packed, LANES / 2);
        }
    else i = bits < 8 ? pack_fields(codes, count, bits, stream, 0) : pack_fields(codes, count, bits, stream, 1);
    pg_write_fields(codes + i, count - i, bits, stream + i / 8 * bits);
}
