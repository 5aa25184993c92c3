/* Onto fixed grids, by the rules of portable/kernels/rescaling.h and of pg_put_on_grid. */

/* A ratio below a half for each lane: mantissa * 2^(-32 - shift). */
typedef struct {
    ints mantissa, shift;
} ratios;

INLINE ratios ratios_of(ints mantissa, ints exponent) {
    return (ratios){mantissa, lesser_int(-1 - exponent, splat_int(31))};
}

/* pg_rescale(sum, ratio) + zero. The last bit is shifted out apart, so that rounding cannot overflow. */
INLINE ints rescaled(ints sum, ratios ratio, int32_t zero) {
    const ints halves = (high_product(sum, ratio.mantissa) + (sum >> 31)) >> ratio.shift;
    return (halves + (2 * zero + 1)) >> 1;
}

#if LANES > 4
/* For the even lanes: sum * mantissa, with what both roundings add. */
INLINE floats rounded_products(floats sum, floats mantissa, floats shift) {
    const longs halves = (((longs){0} + (UINT64_C(1) << 31)) << (longs)shift) + (1 << 30);
    return (floats)(even_products((ints)sum, (ints)mantissa) + halves);
}

/* rescaled(sum, ratio, 0) in fewer steps, but a negative result may be 1 more. */
INLINE ints rescaled_if_positive(ints sum, ratios ratio) {
    const floats s = (floats)sum, m = (floats)ratio.mantissa, shift = (floats)ratio.shift, none = {0};
    const floats early = rounded_products(INTERLEAVE_LOW(s, s), INTERLEAVE_LOW(m, m), INTERLEAVE_LOW(shift, none));
    const floats late = rounded_products(INTERLEAVE_HIGH(s, s), INTERLEAVE_HIGH(m, m), INTERLEAVE_HIGH(shift, none));
    return (ints)SHUFFLE_QUADS(early, late, 1, 3, 1, 3) >> ratio.shift;
}
#else
INLINE ints rescaled_if_positive(ints sum, ratios ratio) { return rescaled(sum, ratio, 0); }
#endif

INLINE ints clamped(ints v) { return lesser_int(greater_int(v, splat_int(0)), splat_int(255)); }

INLINE words added_codes(const uint8_t *a, const uint8_t *b, const pg_code_sum *s) {
    ratios ratio[3];
    ints codes[4];
    UNROLLED for (int i = 0; i < 3; i++) ratio[i] = ratios_of(splat_int(s->mantissa[i]), splat_int(s->exponent[i]));
    UNROLLED for (int v = 0; v < 4; v++) {
        const ints total = rescaled((load_codes(a + v * LANES) - s->zero[0]) * (1 << s->left[0]), ratio[0], 0) +
                           rescaled((load_codes(b + v * LANES) - s->zero[1]) * (1 << s->left[1]), ratio[1], 0);
        codes[v] = clamped(rescaled(total, ratio[2], s->zero[2]));
    }
    return quartered(codes[0], codes[1], codes[2], codes[3]);
}

static void add_codes(const uint8_t *a, const uint8_t *b, ptrdiff_t count, const pg_code_sum *sum, uint8_t *out) {
    const pg_code_sum s = *sum;
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) store(out + i, (floats)added_codes(a + i, b + i, &s));
    if (i == count) return;
    uint8_t rest[2][4 * LANES] = {{0}};
    memcpy(rest[0], a + i, (size_t)(count - i));
    memcpy(rest[1], b + i, (size_t)(count - i));
    store(rest[0], (floats)added_codes(rest[0], rest[1], &s));
    memcpy(out + i, rest[0], (size_t)(count - i));
}

INLINE ints rounded_half_away(floats x) {
    return truncated(x + (floats)(((ints)x & INT32_MIN) | (ints)splat(PG_ALMOST_HALF)));
}

INLINE floats size_of(floats x) { return (floats)((ints)x & INT32_MAX); }

static int put_on_grid(const float *values, ptrdiff_t count, float scale, int32_t zero, uint8_t *out) {
    const floats lowest = splat((float)-zero), highest = splat((float)(255 - zero));
    ints largest = {0}, codes[4];
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        UNROLLED for (int v = 0; v < 4; v++) {
            const floats x = load(values + i + v * LANES);
            largest = greater_int(largest, (ints)size_of(x));
            codes[v] = rounded_half_away(lesser(greater(x / scale, lowest), highest)) + zero;
        }
        store(out + i, (floats)quartered(codes[0], codes[1], codes[2], codes[3]));
    }
    return pg_put_on_grid(values + i, count - i, scale, zero, out + i) && !lane_bits(largest > (ints)splat(FLT_MAX));
}
