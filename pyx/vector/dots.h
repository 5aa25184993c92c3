/* Sums along contiguous rows. */

/* Every dot product adds in the same order, whatever tile it falls in, so a sample's result does
 * not depend on its neighbours. */
INLINE void dot_tile(const float *x, const float *w, ptrdiff_t length, const float *bias, float *out,
                     ptrdiff_t out_stride, const int rows, const int vectors) {
    floats sums[4][3], loaded[3];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0.0f);
    ptrdiff_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        UNROLLED for (int v = 0; v < vectors; v++) loaded[v] = load(x + v * length + i);
        UNROLLED for (int r = 0; r < rows; r++) {
            floats weights = load(w + r * length + i);
            IN_REGISTER(weights);
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = fused(weights, loaded[v], sums[r][v]);
        }
    }
    float totals[4][3];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) totals[r][v] = lane_sum(sums[r][v]);
    for (; i < length; i++)
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) totals[r][v] += w[r * length + i] * x[v * length + i];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) out[v * out_stride + r] = bias ? totals[r][v] + bias[r] : totals[r][v];
}

INLINE void dots_across(const float *x, ptrdiff_t vectors, const float *w, ptrdiff_t length, const float *bias,
                        float *out, ptrdiff_t out_stride, const int rows) {
    ptrdiff_t v = 0;
    for (; v + 3 <= vectors; v += 3) dot_tile(x + v * length, w, length, bias, out + v * out_stride, out_stride, rows, 3);
    for (; v < vectors; v++) dot_tile(x + v * length, w, length, bias, out + v * out_stride, out_stride, rows, 1);
}

/* out[v * out_stride + r] = x[v] . w[r] + bias[r] */
static void dots(const float *x, ptrdiff_t vectors, const float *w, ptrdiff_t rows, ptrdiff_t length,
                 const float *bias, float *out, ptrdiff_t out_stride) {
    ptrdiff_t r = 0;
    for (; r + 4 <= rows; r += 4)
        dots_across(x, vectors, w + r * length, length, bias ? bias + r : NULL, out + r, out_stride, 4);
    for (; r < rows; r++)
        dots_across(x, vectors, w + r * length, length, bias ? bias + r : NULL, out + r, out_stride, 1);
}

/* Of codes up to 16 bits wide: a double holds the sum of 2^20 such products exactly. */
static int64_t exact_dot(const float *x, const float *w, ptrdiff_t length) {
    int64_t total = 0;
    ptrdiff_t i = 0;
    while (i + 2 * LANES <= length) {
        doubles sums[4] = {{0}};
        for (const ptrdiff_t stop = least(length, i + (1 << 20)); i + 2 * LANES <= stop; i += 2 * LANES)
            UNROLLED for (int part = 0; part < 4; part++)
                sums[part] += load_doubles(x + i + part * LANES / 2) * load_doubles(w + i + part * LANES / 2);
        sums[0] += sums[1] + sums[2] + sums[3];
        for (int lane = 0; lane < LANES / 2; lane++) total += (int64_t)sums[0][lane];
    }
    for (; i < length; i++) total += (int64_t)x[i] * (int64_t)w[i];
    return total;
}

INLINE float sum_of(const float *x, ptrdiff_t length) {
    float total = 0.0f;
    ptrdiff_t i = 0;
    if (length >= LANES) {
        floats sums[4] = {{0}};
        for (; i + 4 * LANES <= length; i += 4 * LANES)
            UNROLLED for (int part = 0; part < 4; part++) sums[part] += load(x + i + part * LANES);
        for (; i + LANES <= length; i += LANES) sums[0] += load(x + i);
        total = lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; i < length; i++) total += x[i];
    return total;
}

static void row_sums(const float *x, ptrdiff_t rows, ptrdiff_t length, int add, float *out) {
    if (length == 1) {
        INDEPENDENT for (ptrdiff_t r = 0; r < rows; r++) out[r] = add ? out[r] + x[r] : x[r];
        return;
    }
    for (ptrdiff_t r = 0; r < rows; r++) {
        const float total = sum_of(x + r * length, length);
        out[r] = add ? out[r] + total : total;
    }
}

INLINE void filter_vectors(const float *x, const pg_tap *taps, ptrdiff_t tap_count, const float *weights,
                           float bias, float *out, const int vectors) {
    floats sums[8];
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = splat(bias);
    for (const pg_tap *tap = taps; tap < taps + tap_count; tap++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[v] = fused(splat(weights[tap->a]), load(x + tap->b + v * LANES), sums[v]);
    UNROLLED for (int v = 0; v < vectors; v++) store(out + v * LANES, sums[v]);
}

/* out[i] = bias + the sum over taps of weights[a] * x[b + i]. Rounds `length` up to a vector. */
static void filter(const float *x, const pg_tap *taps, ptrdiff_t tap_count, const float *weights, float bias,
                   ptrdiff_t length, float *out) {
    ptrdiff_t i = 0;
    for (; i + 7 * LANES < length; i += 8 * LANES) filter_vectors(x + i, taps, tap_count, weights, bias, out + i, 8);
    for (; i + 2 * LANES < length; i += 3 * LANES) filter_vectors(x + i, taps, tap_count, weights, bias, out + i, 3);
    for (; i < length; i += LANES) filter_vectors(x + i, taps, tap_count, weights, bias, out + i, 1);
}

INLINE void correlate_taps(const float *dy, const float *x, const pg_tap *taps, ptrdiff_t length, int add,
                           float *out, const int count) {
    floats sums[5] = {{0}};
    for (ptrdiff_t i = 0; i < length; i += LANES)
        UNROLLED for (int t = 0; t < count; t++) sums[t] = fused(load(dy + i), load(x + taps[t].b + i), sums[t]);
    UNROLLED for (int t = 0; t < count; t++) out[taps[t].a] = (add ? out[taps[t].a] : 0.0f) + lane_sum(sums[t]);
}

/* out[a] = the sum of dy[i] * x[b + i], for each tap. Rounds `length` up to a vector. */
static void correlate(const float *dy, const float *x, const pg_tap *taps, ptrdiff_t tap_count, ptrdiff_t length,
                      int add, float *out) {
    ptrdiff_t t = 0;
    for (; t + 5 <= tap_count; t += 5) correlate_taps(dy, x, taps + t, length, add, out, 5);
    for (; t + 2 <= tap_count; t += 2) correlate_taps(dy, x, taps + t, length, add, out, 2);
    if (t < tap_count) correlate_taps(dy, x, taps + t, length, add, out, 1);
}
