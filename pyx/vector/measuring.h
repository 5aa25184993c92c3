/* What the choice of a grid needs to know about the values. */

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
