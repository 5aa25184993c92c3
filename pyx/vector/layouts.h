/* Moving data into the layouts that convolutions read. */

/* `count` values, `stride` apart. Reads nothing past the last of them. */
INLINE floats load_strided(const float *x, const ptrdiff_t stride, const ptrdiff_t count) {
    if (stride == 1) return load_first(x, count);
    if (stride == 2 && count == LANES) return evens_then_odds(load(x), load(x + LANES - 1));
    if (stride == 2)
        return evens(load_first(x, least(LANES, 2 * count - 1)), load_first(x + LANES, 2 * count - 1 - LANES));
    if (stride == 4 && count == LANES)
        return evens_then_odds(evens(load(x), load(x + LANES)),
                               evens_then_odds(load(x + 2 * LANES - 2), load(x + 3 * LANES - 3)));
    floats lanes = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = x[least(lane, count - 1) * stride];
    return lanes;
}

INLINE void copy_lines_by(const float *x, ptrdiff_t lines, ptrdiff_t x_line, ptrdiff_t count, const ptrdiff_t stride,
                          float *out, ptrdiff_t out_line) {
    if (count >= LANES && count <= 2 * LANES) {
        for (; lines > 0; lines--, x += x_line, out += out_line) {
            store(out, load_strided(x, stride, LANES));
            store(out + count - LANES, load_strided(x + (count - LANES) * stride, stride, LANES));
        }
    }
    for (; lines > 0; lines--, x += x_line, out += out_line) {
        if (count >= LANES) {
            ptrdiff_t i = 0;
            for (; i + 4 * LANES <= count; i += 4 * LANES)
                UNROLLED for (int lane = 0; lane < 4 * LANES; lane += LANES)
                    store(out + i + lane, load_strided(x + (i + lane) * stride, stride, LANES));
            for (; i + LANES < count; i += LANES) store(out + i, load_strided(x + i * stride, stride, LANES));
            if (i < count) store(out + count - LANES, load_strided(x + (count - LANES) * stride, stride, LANES));
        } else if (CHEAP_MASKS && stride <= 2) {
            store_first(out, load_strided(x, stride, count), count);
        } else if (count >= 4 && stride == 1) {
            store_quad(out, load_quad(x));
            store_quad(out + count - 4, load_quad(x + count - 4));
        } else {
            for (ptrdiff_t i = 0; i < count; i++) out[i] = x[i * stride];
        }
    }
}

/* As for a colour of an image. The compiler finds the shuffles. */
static void copy_thirds(const float *x, ptrdiff_t lines, ptrdiff_t x_line, ptrdiff_t count, float *out,
                        ptrdiff_t out_line) {
    for (; lines > 0; lines--, x += x_line, out += out_line)
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = x[3 * i];
}

/* Copies every `stride`-th value of each line, `count` of them. */
static void copy_lines(const float *x, ptrdiff_t lines, ptrdiff_t x_line, ptrdiff_t count, ptrdiff_t stride, float *out,
                       ptrdiff_t out_line) {
    if (stride == 1) copy_lines_by(x, lines, x_line, count, 1, out, out_line);
    else if (stride == 2) copy_lines_by(x, lines, x_line, count, 2, out, out_line);
    else if (stride == 3 && count >= 4 * LANES) copy_thirds(x, lines, x_line, count, out, out_line);
    else if (stride == 4) copy_lines_by(x, lines, x_line, count, 4, out, out_line);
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
                OPAQUE(from);
                OPAQUE(out);
                transpose_four(from, offsets, out, panel_row);
            }
        }
    }
}
