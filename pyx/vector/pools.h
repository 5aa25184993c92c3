/* Pooling, over one pg_windows. */

/* The first of equal maxima wins, and so does NaN. */
INLINE void best_of(const float *x, const pg_windows *w, const ptrdiff_t stride, ptrdiff_t i, const ptrdiff_t lanes,
                    float *largest, int32_t *winners) {
    floats best = load_strided(x += i * stride, stride, lanes);
    ints winner = splat_int(w->first_tap);
    for (ptrdiff_t row = 0; row < w->rows; row++)
        for (ptrdiff_t tap = row == 0; tap < w->taps; tap++) {
            const floats value = load_strided(x + row * w->row_step + tap * w->tap_step, stride, lanes);
            const ints wins = (value > best) | (value != value);
            const int32_t number = (int32_t)(w->first_tap + row * w->taps_per_row + tap);
            best = choose(wins, value, best);
            winner = (ints)choose(wins, (floats)splat_int(number), (floats)winner);
        }
    if (largest) store_first(largest + i, best, lanes);
    else store_first(winners + i, (floats)winner, lanes);
}

INLINE void window_max_by(const float *x, const pg_windows *w, const ptrdiff_t stride, float *largest,
                          int32_t *winners) {
    if (w->count < LANES) best_of(x, w, stride, 0, w->count, largest, winners);
    else
        for (ptrdiff_t next = 0; next < w->count; next += LANES)
            best_of(x, w, stride, least(next, w->count - LANES), LANES, largest, winners);
}

/* Gives each window's largest value or, if `largest` is NULL, the number of the tap that holds it. */
static void window_max(const float *x, const pg_windows *windows, float *largest, int32_t *winners) {
    const pg_windows w = *windows;
    if (w.count >= LANES && w.stride == 2 && w.rows == 1 && w.taps == 2 && w.tap_step == 1) {
        for (ptrdiff_t next = 0; next < w.count; next += LANES) { /* pairs side by side, the usual pool */
            const ptrdiff_t i = least(next, w.count - LANES);
            const floats a = load(x + 2 * i), b = load(x + 2 * i + LANES);
            const floats left = SHUFFLE_QUADS(a, b, 0, 2, 0, 2), right = SHUFFLE_QUADS(a, b, 1, 3, 1, 3);
            const ints wins = (right > left) | (right != right);
            if (largest) store(largest + i, untangled(choose(wins, right, left)));
            else store(winners + i, untangled((floats)(w.first_tap - wins)));
        }
    } else if (w.stride == 1 || w.count == 1) window_max_by(x, &w, 1, largest, winners);
    else if (w.stride == 2) window_max_by(x, &w, 2, largest, winners);
    else if (w.stride == 4) window_max_by(x, &w, 4, largest, winners);
    else window_max_by(x, &w, w.stride, largest, winners);
}

INLINE void put(float *out, floats v, const ptrdiff_t lanes, int add) {
    store_first(out, add ? load_first(out, lanes) + v : v, lanes);
}

/* For windows that are pairs side by side. */
INLINE void route_pairs(const float *dy, const float *winners, float left_tap, const ptrdiff_t count, int add,
                        float *dx) {
    const ints values = (ints)tangled(load_first(dy, count));
    const floats taps = tangled(load_first(winners, count));
    const floats left = (floats)(values & (taps == left_tap)), right = (floats)(values & (taps == left_tap + 1));
    put(dx, INTERLEAVE_LOW(left, right), least(LANES, 2 * count), add);
    if (2 * count > LANES) put(dx + LANES, INTERLEAVE_HIGH(left, right), 2 * count - LANES, add);
}

/* Adds each dy to the place of its window's winner. Without `add` the windows must lie edge to
 * edge, and start from 0. */
static void window_route(const float *dy, const float *winners, const pg_windows *windows, int add, float *dx) {
    const pg_windows w = *windows;
    if (w.stride == 2 && w.taps == 2 && w.tap_step == 1) {
        for (ptrdiff_t row = 0; row < w.rows; row++, dx += w.row_step) {
            const float left_tap = (float)(w.first_tap + row * w.taps_per_row);
            ptrdiff_t i = 0;
            for (; i + LANES <= w.count; i += LANES) route_pairs(dy + i, winners + i, left_tap, LANES, add, dx + 2 * i);
            if (i < w.count) route_pairs(dy + i, winners + i, left_tap, w.count - i, add, dx + 2 * i);
        }
        return;
    }
    for (ptrdiff_t row = 0; row < w.rows && !add; row++)
        memset(dx + row * w.row_step, 0, (size_t)(4 * w.count * w.stride));
    for (ptrdiff_t i = 0; i < w.count; i++) {
        const int32_t tap = (int32_t)winners[i] - w.first_tap;
        const ptrdiff_t place =
            w.rows == 1 ? tap * w.tap_step : tap / w.taps_per_row * w.row_step + tap % w.taps_per_row * w.tap_step;
        dx[i * w.stride + place] += dy[i];
    }
}

INLINE void mean_of(const float *x, const pg_windows *w, const ptrdiff_t stride, const ptrdiff_t lanes, float divisor,
                    float *out) {
    floats total = splat(0.0f);
    for (ptrdiff_t row = 0; row < w->rows; row++)
        for (ptrdiff_t tap = 0; tap < w->taps; tap++) total += load_strided(x + row * w->row_step + tap, stride, lanes);
    store_first(out, total / divisor, lanes);
}

INLINE void window_mean_by(const float *x, const pg_windows *w, const ptrdiff_t stride, float divisor, float *out) {
    ptrdiff_t i = 0;
    for (; i + LANES <= w->count; i += LANES) mean_of(x + i * stride, w, stride, LANES, divisor, out + i);
    if (i < w->count) mean_of(x + i * stride, w, stride, w->count - i, divisor, out + i);
}

/* Each window's sum over `divisor`. The taps of a row are contiguous. */
static void window_mean(const float *x, const pg_windows *windows, float divisor, float *out) {
    const pg_windows w = *windows;
    if (w.taps < 8 && w.count > 2) {
        if (w.stride == 1) window_mean_by(x, &w, 1, divisor, out);
        else if (w.stride == 2) window_mean_by(x, &w, 2, divisor, out);
        else window_mean_by(x, &w, w.stride, divisor, out);
    } else if (w.rows == 1 && w.taps == w.stride) { /* the windows are the rows of a matrix */
        row_sums(x, w.count, w.taps, 0, out);
        for (ptrdiff_t i = 0; i < w.count; i++) out[i] /= divisor;
    } else {
        for (ptrdiff_t i = 0; i < w.count; i++) {
            float total = 0.0f;
            for (ptrdiff_t row = 0; row < w.rows; row++) total += sum_of(x + i * w.stride + row * w.row_step, w.taps);
            out[i] = total / divisor;
        }
    }
}

INLINE void spread_over(const float *dy, const pg_windows w, float divisor, const int add, float *dx) {
    for (ptrdiff_t i = 0; i < w.count; i++) {
        const float share = dy[i] / divisor;
        for (ptrdiff_t row = 0; row < w.rows; row++) {
            float *to = dx + i * w.stride + row * w.row_step;
            ptrdiff_t tap = 0;
            for (; tap + LANES <= w.taps; tap += LANES) put(to + tap, splat(share), LANES, add);
            for (; tap + 4 <= w.taps; tap += 4)
                store_quad(to + tap, add ? load_quad(to + tap) + share : first_quad(splat(share)));
            UNROLLED for (int k = 0; k < 3; k++) if (tap + k < w.taps) to[tap + k] = add ? to[tap + k] + share : share;
        }
    }
}

/* Adds each dy over `divisor` to every member of its window or, without `add`, writes it there. */
static void window_spread(const float *dy, const pg_windows *windows, float divisor, int add, float *dx) {
    if (add) spread_over(dy, *windows, divisor, 1, dx);
    else spread_over(dy, *windows, divisor, 0, dx);
}

/* The sum of each row of bytes. */
static void code_sums(const uint8_t *x, ptrdiff_t rows, ptrdiff_t length, int32_t *out) {
    for (ptrdiff_t row = 0; row < rows; row++, x += length) {
        ints sums = {0};
        ptrdiff_t i = 0;
        for (; i + LANES <= length; i += LANES) sums += load_codes(x + i);
        int32_t total = 0;
        UNROLLED for (int lane = 0; lane < LANES; lane++) total += sums[lane];
        for (; i < length; i++) total += x[i];
        out[row] = total;
    }
}
