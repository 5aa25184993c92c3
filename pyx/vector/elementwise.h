/* One output for each input. */

static void scale(const float *x, ptrdiff_t count, float factor, int add, float *out) {
    ptrdiff_t i = 0;
    if (add) BY_FOURS for (; i + LANES <= count; i += LANES) store(out + i, load(out + i) + load(x + i) * factor);
    else BY_FOURS for (; i + LANES <= count; i += LANES) store(out + i, load(x + i) * factor);
    for (; i < count; i++) out[i] = add ? out[i] + x[i] * factor : x[i] * factor;
}

static void add(const float *a, const float *b, ptrdiff_t count, float *out) {
    INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = a[i] + b[i];
}

/* NaN passes through, so that a diverged run shows in the loss. */
INLINE floats rectified(floats x, float slope, float ceiling, const int leaky) {
    return lesser(splat(ceiling), leaky ? choose(x < 0, x * slope, x) : greater(splat(0.0f), x));
}

/* x * slope below 0, and at most `ceiling`. */
static void rectify(const float *x, ptrdiff_t count, float slope, float ceiling, float *out) {
    ptrdiff_t i = 0;
    if (slope == 0)
        BY_FOURS for (; i + LANES <= count; i += LANES) store(out + i, rectified(load(x + i), slope, ceiling, 0));
    else
        for (; i + LANES <= count; i += LANES) store(out + i, rectified(load(x + i), slope, ceiling, 1));
    if (i < count) store_first(out + i, rectified(load_first(x + i, count - i), slope, ceiling, slope != 0), count - i);
}

/* Sets the sign bit where 0 < x < ceiling. Positive floats are in the order of their bits. */
INLINE ints between(floats x, float ceiling) { return (ints)(-(words)x & ((words)x - (words)splat(ceiling))); }

/* One bit for each value: whether 0 < x < ceiling. */
static void mark_between(const float *x, ptrdiff_t count, float ceiling, uint8_t *mask) {
    for (; count >= 4 * LANES; count -= 4 * LANES, x += 4 * LANES, mask += LANES / 2) {
        ints marks[4];
        UNROLLED for (int v = 0; v < 4; v++) marks[v] = between(load(x + v * LANES), ceiling);
        const uint64_t bits = bits_of_four(marks[0], marks[1], marks[2], marks[3]);
        memcpy(mask, &bits, LANES / 2);
    }
    uint64_t bits = 0;
    for (ptrdiff_t i = 0; i < count; i += LANES)
        bits |= (uint64_t)lane_bits(between(load_first(x + i, least(LANES, count - i)), ceiling)) << i;
    for (; count > 0; count -= 8, bits >>= 8) *mask++ = (uint8_t)bits;
}

INLINE void pass_marked_by(const float *dy, const uint8_t *mask, ptrdiff_t count, float slope, float *out,
                           const int leaky) {
    ptrdiff_t i = 0;
    for (; i + 32 <= count; i += 32) {
        const words bits = (words)splat_int(load_word(mask + (i >> 3)));
        UNROLLED for (int lane = 0; lane < 32; lane += LANES) {
            const words own = (words)splat_int(1) << (words)(LANE_INDEX + lane);
            const ints marked = (bits & own) == own;
            const floats value = load(dy + i + lane);
            store(out + i + lane, leaky ? choose(marked, value, value * slope) : (floats)((ints)value & marked));
        }
    }
    for (; i < count; i++) {
        const float options[2] = {leaky ? dy[i] * slope : 0.0f, dy[i]};
        out[i] = options[mask[i >> 3] >> (i & 7) & 1];
    }
}

/* dy where its bit is set, and dy * slope elsewhere. */
static void pass_marked(const float *dy, const uint8_t *mask, ptrdiff_t count, float slope, float *out) {
    if (slope == 0) pass_marked_by(dy, mask, count, slope, out, 0);
    else pass_marked_by(dy, mask, count, slope, out, 1);
}

/* 0 with probability p, else x * factor. */
static void drop(const float *x, ptrdiff_t count, uint32_t key, ptrdiff_t first, float p, float factor, float *out) {
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(out + i, choose(noise_at(noise_state(key, first + i)) < p, splat(0.0f), load(x + i) * factor));
    for (; i < count; i++) out[i] = pg_noise(key, first + i) < p ? 0.0f : x[i] * factor;
}
