/* Rounding floats to codes, and packing those. */

enum { BY_SCALE, BY_FACTOR, BY_BOTH_AND_ZERO, BY_STEPS, BY_STEPS_AND_ZERO };

typedef struct {
    float factor, step, zero;
    ints lowest, highest;
    words state, advance; /* of the noise */
} rounder;

/* pg_steps_in */
INLINE floats steps_in(floats x, float step) {
    const floats steps = x / step, nearest = floored(steps + 0.5f);
    return choose(nearest * step == x, nearest, steps);
}

INLINE floats on_grid(floats x, const rounder *r, const int mapping) {
    if (mapping == BY_STEPS) return steps_in(x, r->step);
    if (mapping == BY_STEPS_AND_ZERO) return steps_in(x, r->step) - r->zero;
    return mapping == BY_SCALE ? x / r->step : mapping == BY_FACTOR ? x * r->factor : x * r->factor / r->step - r->zero;
}

/* pg_round_stochastic. See PG_LEAST_NOISE for why both ways agree. */
INLINE ints rounded_by_noise(floats x, words state) {
#if LANES == 16
    return exact_ceiling(x, splat(PG_LEAST_NOISE), noise_units(state), splat(PG_NOISE_UNIT));
#else
    return truncated(floored(x)) - (noise_at(state) < x - floored(x));
#endif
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
    const int32_t *zero = mapping == BY_BOTH_AND_ZERO || mapping == BY_STEPS_AND_ZERO ? rounding->zero : NULL;
    rounder r = {rounding->factor,
                 0,
                 0,
                 splat_int(rounding->lowest),
                 splat_int(rounding->highest),
                 noise_state(rounding->key, rounding->first),
                 (words){0} + (uint32_t)LANES * PG_INDEX_STEP};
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

INLINE void quantize_any(const float *x, ptrdiff_t count, const pg_rounding *r, int32_t *codes, const int stochastic) {
    if (!r->zero && count <= r->group && *r->scale == 1.0f) quantize_as(x, count, r, codes, stochastic, BY_FACTOR);
    else if (!r->zero && r->factor == 1.0f) quantize_as(x, count, r, codes, stochastic, BY_SCALE);
    else quantize_as(x, count, r, codes, stochastic, BY_BOTH_AND_ZERO);
}

static void quantize(const float *x, ptrdiff_t count, const pg_rounding *rounding, int32_t *codes) {
    if (rounding->steady && rounding->zero) quantize_as(x, count, rounding, codes, 1, BY_STEPS_AND_ZERO);
    else if (rounding->steady) quantize_as(x, count, rounding, codes, 1, BY_STEPS);
    else if (rounding->stochastic) quantize_any(x, count, rounding, codes, 1);
    else quantize_any(x, count, rounding, codes, 0);
}

/* Neighbours merge in pairs until each 64-bit lane holds four codes; two lanes make `bits` bytes.
 * Stores without masks overshoot, so the last bytes are left to the caller. Returns the codes done. */
INLINE ptrdiff_t pack_fields(const int32_t *codes, ptrdiff_t count, int bits, uint8_t *fields, const int wide) {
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
        store_quad_starts(fields, (longs)SHUFFLE_QUADS(low, high, 0, 1, 2, 3), bits);
        fields += 4 * bits;
#else
        UNROLLED for (int lane = 0; lane < LANES / 2; lane += 2, fields += bits) {
            const uint64_t low = fours[lane] | fours[lane + 1] << (4 * bits - 1) << 1;
            const uint64_t high = fours[lane + 1] >> (64 - 4 * bits);
            memcpy(fields, &low, 8);
            if (wide) memcpy(fields + 8, &high, 8);
        }
#endif
    }
    return i;
}

/* Packs codes from a byte boundary on, and touches no byte after them. */
static void pack(const int32_t *codes, ptrdiff_t count, int bits, uint8_t *fields) {
    ptrdiff_t i = 0;
    if (bits == 8)
        for (; i + 4 * LANES <= count; i += 4 * LANES)
            store(fields + i, (floats)quartered((ints)load(codes + i), (ints)load(codes + i + LANES),
                                                (ints)load(codes + i + 2 * LANES), (ints)load(codes + i + 3 * LANES)));
    else if (bits == 1)
        for (; i + 4 * LANES <= count; i += 4 * LANES) {
            ints set[4];
            UNROLLED for (int v = 0; v < 4; v++) set[v] = (ints)((words)load(codes + i + v * LANES) << 31);
            const uint64_t packed = bits_of_four(set[0], set[1], set[2], set[3]);
            memcpy(fields + i / 8, &packed, LANES / 2);
        }
    else i = bits < 8 ? pack_fields(codes, count, bits, fields, 0) : pack_fields(codes, count, bits, fields, 1);
    pg_write_fields(codes + i, count - i, bits, fields + i / 8 * bits);
}
