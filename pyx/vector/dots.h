/* Sums along contiguous rows. */

enum { DOT_VECTORS = REGISTERS == 32 ? 4 : 3 };

INLINE void dot_step(floats sums[][4], const float *x, const float *w, ptrdiff_t length, ptrdiff_t lanes,
                     const int rows, const int vectors) {
    floats loaded[DOT_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) loaded[v] = load_first(x + v * length, lanes);
    UNROLLED for (int r = 0; r < rows; r++) {
        floats weights = load_first(w + r * length, lanes);
        IN_REGISTER(weights);
        UNROLLED for (int v = 0; v < vectors; v++) sums[v][r] = fused(weights, loaded[v], sums[v][r]);
    }
}

/* Every dot product adds in the same order, whatever tile it falls in, so a sample's result does
 * not depend on its neighbours. */
INLINE void dot_tile(const float *x, const float *w, ptrdiff_t length, const float *bias, float *out,
                     ptrdiff_t out_stride, const int rows, const int vectors) {
    floats sums[DOT_VECTORS][4];
    UNROLLED for (int v = 0; v < vectors; v++) UNROLLED for (int r = 0; r < rows; r++) sums[v][r] = splat(0.0f);
    ptrdiff_t i = 0;
    for (; i + LANES <= length; i += LANES) dot_step(sums, x + i, w + i, length, LANES, rows, vectors);
    if (i < length) dot_step(sums, x + i, w + i, length, length - i, rows, vectors);
    UNROLLED for (int v = 0; v < vectors; v++, out += out_stride) {
        if (rows == 1) {
            *out = bias ? lane_sum(sums[v][0]) + *bias : lane_sum(sums[v][0]);
        } else {
            FOLD_FOUR(sums[v], added);
            store_quad(out, bias ? first_quad(sums[v][0]) + load_quad(bias) : first_quad(sums[v][0]));
        }
    }
}

INLINE void dots_across(const float *x, ptrdiff_t vectors, const float *w, ptrdiff_t length, const float *bias,
                        float *out, ptrdiff_t out_stride, const int rows) {
    ptrdiff_t v = 0;
    for (; v + DOT_VECTORS <= vectors; v += DOT_VECTORS)
        dot_tile(x + v * length, w, length, bias, out + v * out_stride, out_stride, rows, DOT_VECTORS);
    for (; v < vectors; v++) dot_tile(x + v * length, w, length, bias, out + v * out_stride, out_stride, rows, 1);
}

/* out[v * out_stride + r] = x[v] . w[r] + bias[r] */
static void dots(const float *x, ptrdiff_t vectors, const float *w, ptrdiff_t rows, ptrdiff_t length, const float *bias,
                 float *out, ptrdiff_t out_stride) {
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
            UNROLLED for (int part = 0; part < 4; part++) sums[part] +=
                load_doubles(x + i + part * LANES / 2) * load_doubles(w + i + part * LANES / 2);
        sums[0] += sums[1] + sums[2] + sums[3];
        for (int lane = 0; lane < LANES / 2; lane++) total += (int64_t)sums[0][lane];
    }
    for (; i < length; i++) total += (int64_t)x[i] * (int64_t)w[i];
    return total;
}

INLINE float sum_of(const float *x, ptrdiff_t length) {
    ptrdiff_t i = 0;
    if (length < 8) {
        float total = 0.0f;
        for (; i < length; i++) total += x[i];
        return total;
    }
    floats sums[4] = {{0}};
    for (; i + 4 * LANES <= length; i += 4 * LANES)
        UNROLLED for (int part = 0; part < 4; part++) sums[part] += load(x + i + part * LANES);
    for (; i + LANES <= length; i += LANES) sums[0] += load(x + i);
    if (i < length) sums[1] += load_first(x + i, length - i);
    return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void row_sums(const float *x, ptrdiff_t rows, ptrdiff_t length, int add, float *out) {
    if (length == 1) {
        INDEPENDENT for (ptrdiff_t r = 0; r < rows; r++) out[r] = add ? out[r] + x[r] : x[r];
        return;
    }
    ptrdiff_t r = 0;
    for (; r + 4 <= rows; r += 4) {
        floats sums[4] = {{0}};
        ptrdiff_t i = 0;
        for (; i + LANES <= length; i += LANES)
            UNROLLED for (int k = 0; k < 4; k++) sums[k] += load(x + (r + k) * length + i);
        if (i < length)
            UNROLLED for (int k = 0; k < 4; k++) sums[k] += load_first(x + (r + k) * length + i, length - i);
        FOLD_FOUR(sums, added);
        store_quad(out + r, add ? load_quad(out + r) + first_quad(sums[0]) : first_quad(sums[0]));
    }
    for (; r < rows; r++) {
        const float total = sum_of(x + r * length, length);
        out[r] = add ? out[r] + total : total;
    }
}

INLINE void filter_vectors(const float *x, const pg_tap *taps, ptrdiff_t tap_count, const float *weights, float bias,
                           float *out, const int vectors) {
    floats sums[8];
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = splat(bias);
    for (const pg_tap *tap = taps; tap < taps + tap_count; tap++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] =
            fused(splat(weights[tap->a]), load(x + tap->b + v * LANES), sums[v]);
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

INLINE void correlation_tile(const pg_product *p, const float *dy, const pg_tap *taps, float *out, const int rows,
                             const int count) {
    const ptrdiff_t width = p->width, dy_row = p->a_row, whole = width - width % LANES;
    const ints fresh = LANE_INDEX >= (int32_t)(LANES - width % LANES);
    const float *x[DOT_VECTORS];
    floats sums[DOT_VECTORS][4], loaded[DOT_VECTORS];
    UNROLLED for (int t = 0; t < count; t++) {
        x[t] = p->b + taps[t].b;
        UNROLLED for (int r = 0; r < rows; r++) sums[t][r] = splat(0.0f);
    }
    for (ptrdiff_t line = 0; line < p->lines; line++, dy += width) {
        for (ptrdiff_t i = 0; i < whole; i += LANES) {
            UNROLLED for (int t = 0; t < count; t++) loaded[t] = load(x[t] + i);
            UNROLLED for (int r = 0; r < rows; r++) {
                floats gradient = load(dy + r * dy_row + i);
                IN_REGISTER(gradient);
                UNROLLED for (int t = 0; t < count; t++) sums[t][r] = fused(gradient, loaded[t], sums[t][r]);
            }
        }
        if (whole < width) /* a last vector that ends with the line, without the lanes done already */
            UNROLLED for (int t = 0; t < count; t++) {
                const floats rest = (floats)((ints)load(x[t] + width - LANES) & fresh);
                UNROLLED for (int r = 0; r < rows; r++) sums[t][r] =
                    fused(load(dy + r * dy_row + width - LANES), rest, sums[t][r]);
            }
        UNROLLED for (int t = 0; t < count; t++) x[t] += p->b_line;
    }
    const ptrdiff_t out_row = p->out_row;
    const int add = p->start == PG_ADD;
    UNROLLED for (int t = 0; t < count; t++) {
        float *to = out + taps[t].a;
        if (rows == 4) FOLD_FOUR(sums[t], added);
        else FOLD(sums[t][0], added);
        UNROLLED for (int r = 0; r < rows; r++) to[r * out_row] = add ? to[r * out_row] + sums[t][0][r] : sums[t][0][r];
    }
}

INLINE void correlation_tiles(const pg_product *p, ptrdiff_t row, const int rows) {
    const float *dy = p->a + row * p->a_row;
    float *out = (float *)p->out + row * p->out_row;
    ptrdiff_t t = 0;
    for (; DOT_VECTORS == 4 && t + 4 <= p->tap_count && t + 5 != p->tap_count; t += 4)
        correlation_tile(p, dy, p->taps + t, out, rows, DOT_VECTORS);
    for (; t + 3 <= p->tap_count && t + 4 != p->tap_count; t += 3) correlation_tile(p, dy, p->taps + t, out, rows, 3);
    for (; t + 2 <= p->tap_count; t += 2) correlation_tile(p, dy, p->taps + t, out, rows, 2);
    if (t < p->tap_count) correlation_tile(p, dy, p->taps + t, out, rows, 1);
}

/* out[row, tap] = the sum over lines and i of a[row, line, i] * b[tap, line, i]. The lines of `a`
 * lie end to end, and are at least a vector wide. */
static void correlate(const pg_product *p) {
    ptrdiff_t row = 0;
    for (; row + 4 <= p->rows; row += 4) correlation_tiles(p, row, 4);
    for (; row < p->rows; row++) correlation_tiles(p, row, 1);
}
