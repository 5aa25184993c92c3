/* Moving data into the layouts that convolutions read, and pooling. */

/* LANES values, `stride` apart. Reads nothing past the last of them. */
INLINE floats load_strided(const float *x, const ptrdiff_t stride) {
    if (stride == 1) return load(x);
#ifdef PG_AVX2
    if (stride == 2)
        return (floats)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(load(x), load(x + 7), 0xD8), 0xD8);
#endif
    floats lanes;
    UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = x[lane * stride];
    return lanes;
}

INLINE void copy_lines_by(const float *x, ptrdiff_t lines, ptrdiff_t x_line, ptrdiff_t count,
                          const ptrdiff_t stride, float *out, ptrdiff_t out_line) {
    if (count >= LANES && count <= 2 * LANES) {
        for (; lines > 0; lines--, x += x_line, out += out_line) {
            store(out, load_strided(x, stride));
            store(out + count - LANES, load_strided(x + (count - LANES) * stride, stride));
        }
    }
    for (; lines > 0; lines--, x += x_line, out += out_line) {
        if (count >= LANES) {
            ptrdiff_t i = 0;
            for (; i + 4 * LANES <= count; i += 4 * LANES)
                UNROLLED for (int lane = 0; lane < 4 * LANES; lane += LANES)
                    store(out + i + lane, load_strided(x + (i + lane) * stride, stride));
            for (; i + LANES < count; i += LANES) store(out + i, load_strided(x + i * stride, stride));
            if (i < count) store(out + count - LANES, load_strided(x + (count - LANES) * stride, stride));
        } else if (count >= 4 && stride == 1) {
            *(quad *)out = *(const quad *)x;
            *(quad *)(out + count - 4) = *(const quad *)(x + count - 4);
        } else {
            for (ptrdiff_t i = 0; i < count; i++) out[i] = x[i * stride];
        }
    }
}

/* Copies every `stride`-th value of each line, `count` of them. */
static void copy_lines(const float *x, ptrdiff_t lines, ptrdiff_t x_line, ptrdiff_t count, ptrdiff_t stride,
                       float *out, ptrdiff_t out_line) {
    if (stride == 1) copy_lines_by(x, lines, x_line, count, 1, out, out_line);
    else if (stride == 2) copy_lines_by(x, lines, x_line, count, 2, out, out_line);
    else copy_lines_by(x, lines, x_line, count, stride, out, out_line);
}

/* Four positions of a vector's worth of columns. */
INLINE void transpose_four(const char *x, const ptrdiff_t *offsets, float *out, ptrdiff_t out_row) {
    const floats c0 = load_quads(x, offsets), c1 = load_quads(x, offsets + 1);
    const floats c2 = load_quads(x, offsets + 2), c3 = load_quads(x, offsets + 3);
    const floats early01 = INTERLEAVE_LOW(c0, c1), late01 = INTERLEAVE_HIGH(c0, c1);
    const floats early23 = INTERLEAVE_LOW(c2, c3), late23 = INTERLEAVE_HIGH(c2, c3);
    store(out, SHUFFLE_QUADS(early01, early23, 0, 1, 0, 1));
    store(out + out_row, SHUFFLE_QUADS(early01, early23, 2, 3, 2, 3));
    store(out + 2 * out_row, SHUFFLE_QUADS(late01, late23, 0, 1, 0, 1));
    store(out + 3 * out_row, SHUFFLE_QUADS(late01, late23, 2, 3, 2, 3));
}

/* panel[line * count + i, c] = word i from byte columns[c] + line * x_line of x. Rounds the last
 * line's `count` up to 4, and `column_count` up to a vector. */
static void transpose(const void *x, const ptrdiff_t *columns, ptrdiff_t column_count, ptrdiff_t lines,
                      ptrdiff_t x_line, ptrdiff_t count, float *panel, ptrdiff_t panel_row) {
    for (ptrdiff_t c = 0; c < column_count; c += LANES) {
        ptrdiff_t offsets[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) offsets[lane] = columns[c + lane];
        for (ptrdiff_t line = 0; line < lines; line++) {
            const char *from = (const char *)x + line * x_line, *const end = from + 4 * count;
            for (float *out = panel + line * count * panel_row + c; from < end; from += 16, out += 4 * panel_row) {
                __asm__("" : "+r"(from), "+r"(out)); /* two moving pointers and fixed offsets, not twelve pointers */
                transpose_four(from, offsets, out, panel_row);
            }
        }
    }
}

/* The first of equal maxima wins, and so does NaN. A stride of 0 puts one window in every lane. */
INLINE floats best_of(const float *x, const pg_windows *w, const ptrdiff_t stride, ints *winner) {
    floats best = load_strided(x, stride);
    *winner = splat_int(w->first_tap);
    for (ptrdiff_t row = 0; row < w->rows; row++)
        for (ptrdiff_t tap = row == 0; tap < w->taps; tap++) {
            const floats value = load_strided(x + row * w->row_step + tap * w->tap_step, stride);
            const ints wins = (value > best) | (value != value);
            const int32_t number = (int32_t)(w->first_tap + row * w->taps_per_row + tap);
            best = choose(wins, value, best);
            *winner = (ints)choose(wins, (floats)splat_int(number), (floats)*winner);
        }
    return best;
}

INLINE void window_max_by(const float *x, const pg_windows *w, const ptrdiff_t stride, float *largest,
                          int32_t *winners) {
    ints winner;
    if (largest)
        for (ptrdiff_t next = 0; next < w->count; next += LANES) {
            const ptrdiff_t i = least(next, w->count - LANES);
            store(largest + i, best_of(x + i * stride, w, stride, &winner));
        }
    else
        for (ptrdiff_t next = 0; next < w->count; next += LANES) {
            const ptrdiff_t i = least(next, w->count - LANES);
            best_of(x + i * stride, w, stride, &winner);
            store(winners + i, (floats)winner);
        }
}

/* Gives each window's largest value or, if `largest` is NULL, the number of the tap that holds it. */
static void window_max(const float *x, const pg_windows *windows, float *largest, int32_t *winners) {
    const pg_windows w = *windows;
    if (w.count < LANES) {
        for (ptrdiff_t i = 0; i < w.count; i++) {
            ints winner;
            const floats best = best_of(x + i * w.stride, &w, 0, &winner);
            if (largest) largest[i] = best[0];
            else winners[i] = winner[0];
        }
    } else if (w.stride == 2 && w.rows == 1 && w.taps == 2 && w.tap_step == 1) {
        for (ptrdiff_t next = 0; next < w.count; next += LANES) { /* pairs side by side, the usual pool */
            const ptrdiff_t i = least(next, w.count - LANES);
            const floats a = load(x + 2 * i), b = load(x + 2 * i + LANES);
            const floats left = SHUFFLE_QUADS(a, b, 0, 2, 0, 2), right = SHUFFLE_QUADS(a, b, 1, 3, 1, 3);
            const ints wins = (right > left) | (right != right);
            if (largest) store(largest + i, untangled(choose(wins, right, left)));
            else store(winners + i, untangled((floats)(w.first_tap - wins)));
        }
    } else if (w.stride == 1) window_max_by(x, &w, 1, largest, winners);
    else if (w.stride == 2) window_max_by(x, &w, 2, largest, winners);
    else window_max_by(x, &w, w.stride, largest, winners);
}

/* Adds each dy to the place of its window's winner. */
static void window_route(const float *dy, const float *winners, const pg_windows *windows, float *dx) {
    const pg_windows w = *windows;
    ptrdiff_t i = 0;
    if (w.stride == 2 && w.taps == 2 && w.tap_step == 1)
        for (ptrdiff_t row = 0; row < w.rows; row++) {
            const float left_tap = (float)(w.first_tap + row * w.taps_per_row);
            for (i = 0; i + LANES <= w.count; i += LANES) {
                const floats left = untangled((floats)((ints)load(dy + i) & (load(winners + i) == left_tap)));
                const floats right = untangled((floats)((ints)load(dy + i) & (load(winners + i) == left_tap + 1)));
                float *to = dx + row * w.row_step + 2 * i;
                store(to, load(to) + INTERLEAVE_LOW(left, right));
                store(to + LANES, load(to + LANES) + INTERLEAVE_HIGH(left, right));
            }
        }
    for (; i < w.count; i++) {
        const int32_t tap = (int32_t)winners[i] - w.first_tap;
        const ptrdiff_t place = w.rows == 1 ? tap * w.tap_step
                                            : tap / w.taps_per_row * w.row_step + tap % w.taps_per_row * w.tap_step;
        dx[i * w.stride + place] += dy[i];
    }
}

INLINE ptrdiff_t window_mean_by(const float *x, const pg_windows *w, const ptrdiff_t stride, float divisor,
                                float *out) {
    ptrdiff_t i = 0;
    for (; i + LANES <= w->count; i += LANES) {
        floats total = splat(0.0f);
        for (ptrdiff_t row = 0; row < w->rows; row++)
            for (ptrdiff_t tap = 0; tap < w->taps; tap++)
                total += load_strided(x + i * stride + row * w->row_step + tap, stride);
        store(out + i, total / divisor);
    }
    return i;
}

/* Each window's sum over `divisor`. The taps of a row are contiguous. */
static void window_mean(const float *x, const pg_windows *windows, float divisor, float *out) {
    const pg_windows w = *windows;
    ptrdiff_t i = w.taps >= LANES ? 0
                  : w.stride == 1 ? window_mean_by(x, &w, 1, divisor, out)
                  : w.stride == 2 ? window_mean_by(x, &w, 2, divisor, out)
                                  : window_mean_by(x, &w, w.stride, divisor, out);
    if (w.rows == 1 && w.taps == w.stride && i == 0) { /* the windows are the rows of a matrix */
        row_sums(x, w.count, w.taps, 0, out);
        for (; i < w.count; i++) out[i] /= divisor;
    }
    for (; i < w.count; i++) {
        float total = 0.0f;
        for (ptrdiff_t row = 0; row < w.rows; row++) total += sum_of(x + i * w.stride + row * w.row_step, w.taps);
        out[i] = total / divisor;
    }
}

/* Adds each dy over `divisor` to every member of its window. */
static void window_spread(const float *dy, const pg_windows *windows, float divisor, float *dx) {
    const pg_windows w = *windows;
    for (ptrdiff_t i = 0; i < w.count; i++) {
        const float share = dy[i] / divisor;
        for (ptrdiff_t row = 0; row < w.rows; row++) {
            float *to = dx + i * w.stride + row * w.row_step;
            ptrdiff_t tap = 0;
            for (; tap + LANES <= w.taps; tap += LANES) store(to + tap, load(to + tap) + share);
            for (; tap < w.taps; tap++) to[tap] += share;
        }
    }
}
