/* pg_product without the zeros of `a`, which ReLU and max pooling make common in gradients.
 *
 * A tile is one row by up to twelve vectors. For finite `b` its sums are those of `product`, in the same order.
 */

enum { SPARSE_ROWS = 64, SPARSE_DEPTH = 64, NARROWEST_TILE = 4, WIDEST_TILE = 12 };

/* Bit d of each row's word says whether it is not 0 at depth d. Returns how many bits are set. */
static ptrdiff_t find_nonzero(const pg_product *p, uint64_t *nonzero) {
    const ptrdiff_t depth = p->depth, a_depth = p->a_depth;
    ptrdiff_t row = 0, count = 0;
    for (; p->a_row == 1 && row + LANES <= p->rows; row += LANES) {
        words halves[2] = {{0}};
        UNROLLED for (int half = 0; half < 2; half++) for (ptrdiff_t d = least(depth, 32 * half + 32) - 1;
                                                           d >= 32 * half; d--) halves[half] +=
            halves[half] - (words)(load(p->a + row + d * a_depth) != 0);
        for (int lane = 0; lane < LANES; lane++)
            nonzero[row + lane] = halves[0][lane] | (uint64_t)halves[1][lane] << 32;
    }
    for (; row < p->rows; row++) {
        const float *a = p->a + row * p->a_row;
        uint64_t bits = 0;
        ptrdiff_t d = 0;
        for (; a_depth == 1 && d + 4 * LANES <= depth; d += 4 * LANES)
            bits |= bits_of_four(load(a + d) != 0, load(a + d + LANES) != 0, load(a + d + 2 * LANES) != 0,
                                 load(a + d + 3 * LANES) != 0)
                    << d;
        for (; a_depth == 1 && d + LANES <= depth; d += LANES) bits |= (uint64_t)lane_bits(load(a + d) != 0) << d;
        for (; d < depth; d++) bits |= (uint64_t)(a[d * a_depth] != 0) << d;
        nonzero[row] = bits;
    }
    for (row = 0; row < p->rows; row++) count += __builtin_popcountll(nonzero[row]);
    return count;
}

/* The tiles of every row at column `at`. The last vector moves back to end with the line. */
INLINE void sparse_tiles(const pg_product *p, const uint64_t *nonzero, ptrdiff_t at, const int vectors) {
    const ptrdiff_t last = least((vectors - 1) * LANES, p->width - LANES - at);
    const ptrdiff_t a_row = p->a_row, a_depth = p->a_depth, b_depth = p->b_depth, out_row = p->out_row;
    const float *a = p->a, *const b = p->b + at;
    float *out = (float *)p->out + at;
    const int add = p->start == PG_ADD;
    for (const uint64_t *const end = nonzero + p->rows; nonzero < end; nonzero++, a += a_row, out += out_row) {
        floats sums[WIDEST_TILE];
        if (add && !*nonzero) continue;
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] = splat(0.0f);
        UNROLLED for (int v = 0; v < vectors; v += 16 / LANES) __builtin_prefetch(out + v * LANES, 1);
        for (uint64_t left = *nonzero; left; left &= left - 1) {
            const ptrdiff_t d = __builtin_ctzll(left);
            const floats factor = splat(a[d * a_depth]);
            const float *line = b + d * b_depth;
            UNROLLED for (int v = 0; v < vectors; v++) sums[v] =
                fused(factor, load(line + (v == vectors - 1 ? last : v * LANES)), sums[v]);
        }
        if (add)
            UNROLLED for (int v = 0; v < vectors; v++) sums[v] += load(out + (v == vectors - 1 ? last : v * LANES));
        UNROLLED for (int v = 0; v < vectors; v++) store(out + (v == vectors - 1 ? last : v * LANES), sums[v]);
    }
}

static void sparse_rows(const pg_product *p) {
    ptrdiff_t left = (p->width + LANES - 1) / LANES, tiles = (left + WIDEST_TILE - 1) / WIDEST_TILE;
    uint64_t nonzero[SPARSE_ROWS];
    /* In multiply-adds: a step takes as long as eight however narrow it is, and a tile's end as two steps. */
    const ptrdiff_t narrow = left / tiles, step = narrow < 8 ? 8 : narrow + 1;
    if ((find_nonzero(p, nonzero) + 2 * p->rows) * step > p->rows * p->depth * narrow) {
        product(p);
        return;
    }
    for (ptrdiff_t at = 0; tiles > 0; tiles--) {
        const ptrdiff_t vectors = left / tiles;
        switch (vectors) {
        case 4: sparse_tiles(p, nonzero, at, 4); break;
        case 5: sparse_tiles(p, nonzero, at, 5); break;
        case 6: sparse_tiles(p, nonzero, at, 6); break;
        case 7: sparse_tiles(p, nonzero, at, 7); break;
        case 8: sparse_tiles(p, nonzero, at, 8); break;
        case 9: sparse_tiles(p, nonzero, at, 9); break;
        case 10: sparse_tiles(p, nonzero, at, 10); break;
        case 11: sparse_tiles(p, nonzero, at, 11); break;
        default: sparse_tiles(p, nonzero, at, WIDEST_TILE);
        }
        at += vectors * LANES;
        left -= vectors;
    }
}

/* For one tap at 0, one contiguous line and no bias; it does not resume. Where skipping would not
 * pay, it is `product`. */
static void sparse_product(const pg_product *p) {
    if (p->width < NARROWEST_TILE * LANES || p->depth < 4 || p->depth > SPARSE_DEPTH) {
        product(p);
        return;
    }
    pg_product part = *p;
    for (ptrdiff_t row = 0; row < p->rows; row += SPARSE_ROWS) {
        part.rows = least(SPARSE_ROWS, p->rows - row);
        part.a = p->a + row * p->a_row;
        part.out = (float *)p->out + row * p->out_row;
        sparse_rows(&part);
    }
}
