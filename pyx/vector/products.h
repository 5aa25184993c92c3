/* pg_product, in tiles of up to three vectors by as many rows as keep their sums in registers.
 *
 * The same loops serve integers. There a word holds two 16-bit codes that are neighbours in depth,
 * one instruction multiplies and adds both, and `out` holds integers. The caller keeps the
 * depth short enough for 32 bits.
 */

enum { TALLEST_TILE = REGISTERS == 32 ? 8 : 6 };

/* Where one vector of a tile lies. Only the lanes from `first_lane` to `end_lane` are its own. */
typedef struct {
    ptrdiff_t b, out;
    int first_lane, end_lane;
} column;

INLINE floats multiply_add(floats a, floats b, floats sum, const int pairs) {
    if (!pairs) return fused(a, b, sum);
    sum = (floats)add_pair_sums((ints)a, (ints)b, (ints)sum);
    IN_REGISTER(sum);
    return sum;
}

/* What a vector of `out` becomes. Integer sums have no order to keep, so they resume by adding. */
INLINE floats delivered(floats old, floats sums, int start, const int pairs) {
    if (pairs) return start == PG_FRESH ? sums : (floats)((ints)old + (ints)sums);
    return start == PG_ADD ? old + sums : sums;
}

/* The ragged and strided cases of a tile's start, for one vector of each of its rows. */
static __attribute__((noinline)) void resume_lanes(const pg_product *p, ptrdiff_t row, int rows, const column *c,
                                                   floats *sums) {
    const ptrdiff_t step = p->out_step;
    for (int r = 0; r < rows; r++) {
        const float *out = (float *)p->out + (row + r) * p->out_row + c->out;
        sums[r] = step == 1 ? load_first(out, c->end_lane) : splat(0.0f);
        if (step != 1)
            for (int lane = c->first_lane; lane < c->end_lane; lane++) ((float *)&sums[r])[lane] = out[lane * step];
    }
}

/* The ragged and strided cases of a tile's end, for one vector of each of its rows. */
static __attribute__((noinline)) void finish_lanes(const pg_product *p, ptrdiff_t row, int rows, const column *c,
                                                   const floats *sums, int pairs) {
    const ptrdiff_t step = p->out_step;
    const int first = c->first_lane, end = c->end_lane, start = p->start;
    for (int r = 0; r < rows; r++) {
        const ptrdiff_t at = (row + r) * p->out_row + c->out;
        float *out = (float *)p->out + at;
        if (p->wide) {
            int64_t *wide = (int64_t *)p->out + at;
            for (int lane = first; lane < end; lane++)
                wide[lane * step] = (start == PG_FRESH ? 0 : wide[lane * step]) + ((const int32_t *)&sums[r])[lane];
        } else if (step == 1 && end == LANES) {
            store(out, choose(LANE_INDEX >= first, delivered(load(out), sums[r], start, pairs), load(out)));
        } else if (step == 1) {
            store_first(out, delivered(load_first(out, end), sums[r], start, pairs), end);
        } else if (step == 2 && first == 0 && end == LANES && start == PG_FRESH) {
            /* The second half starts one element early, so that it ends with the last lane. */
            const floats spread = tangled(sums[r]), early = load(out), late = load(out + LANES - 1);
            store(out + LANES - 1, choose((LANE_INDEX & 1) == 1, INTERLEAVE_HIGH(spread, spread), late));
            store(out, choose((LANE_INDEX & 1) == 0, INTERLEAVE_LOW(spread, spread), early));
        } else if (pairs) {
            int32_t *whole = (int32_t *)out;
            for (int lane = first; lane < end; lane++)
                whole[lane * step] = (start == PG_FRESH ? 0 : whole[lane * step]) + ((const int32_t *)&sums[r])[lane];
        } else {
            for (int lane = first; lane < end; lane++) {
                const float sum = ((const float *)&sums[r])[lane];
                out[lane * step] = start == PG_ADD ? out[lane * step] + sum : sum;
            }
        }
    }
}

INLINE void tile_step(floats sums[][3], const float *a, ptrdiff_t a_row, const float *b, const ptrdiff_t *b_column,
                      const int rows, const int vectors, const int pairs) {
    floats loaded[3];
    OPAQUE(b);
    UNROLLED for (int v = 0; v < vectors; v++) loaded[v] = load(b + (v ? b_column[v] : 0));
    UNROLLED for (int r = 0; r < rows; r++) {
        if (r % 4 == 0) {
            a += r * a_row;
            OPAQUE(a);
        }
        const floats factor = splat(a[r % 4 * a_row]);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = multiply_add(factor, loaded[v], sums[r][v], pairs);
    }
}

/* `whole` says that every column is a full, contiguous vector. */
INLINE void tile(const pg_product *p, ptrdiff_t row, const column *columns, const int whole, const int rows,
                 const int vectors, const int pairs) {
    const ptrdiff_t a_row = p->a_row;
    const float *a = p->a + row * a_row, *b = p->b + columns[0].b;
    ptrdiff_t b_column[3];
    floats sums[TALLEST_TILE][3];
    const ptrdiff_t out_row = p->out_row;
    const int start = p->start;
    UNROLLED for (int v = 0; v < vectors; v++) b_column[v] = columns[v].b - columns[0].b;
    if (!pairs && start == PG_RESUME) {
        /* All calls come first: a sum that had to outlive one would cost the loop below a register. */
        floats ragged[3][TALLEST_TILE];
        if (!whole) UNROLLED for (int v = 0; v < vectors; v++) resume_lanes(p, row, rows, &columns[v], ragged[v]);
        UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
            whole ? load((float *)p->out + (row + r) * out_row + columns[v].out) : ragged[v][r];
    } else {
        UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
            splat(!pairs && p->bias ? p->bias[row + r] : 0.0f);
    }

    const ptrdiff_t a_depth = p->a_depth, b_depth = p->b_depth;
    const pg_tap *const taps = p->taps, *const taps_end = taps + p->tap_count;
    if (p->tap_count == 1) {
        a += taps->a, b += taps->b;
        for (ptrdiff_t left = p->depth; left; left--, a += a_depth, b += b_depth)
            tile_step(sums, a, a_row, b, b_column, rows, vectors, pairs);
    } else if (p->tap_count) {
        for (ptrdiff_t left = p->depth; left; left--, a += a_depth, b += b_depth) {
            const pg_tap *tap = taps;
            do tile_step(sums, a + tap->a, a_row, b + tap->b, b_column, rows, vectors, pairs);
            while (++tap < taps_end);
        }
    }

    void *const base = p->out;
    UNROLLED for (int v = 0; v < vectors; v++) {
        if (!whole && !(CHEAP_MASKS && p->out_step == 1 && !(pairs && p->wide) && columns[v].first_lane == 0)) {
            floats spilled[TALLEST_TILE];
            UNROLLED for (int r = 0; r < rows; r++) spilled[r] = sums[r][v];
            finish_lanes(p, row, rows, &columns[v], spilled, pairs);
            continue;
        }
        const ptrdiff_t at = row * out_row + columns[v].out;
        UNROLLED for (int r = 0; r < rows; r++) {
            if (!whole) {
                float *out = (float *)base + at + r * out_row;
                const floats old = load_first(out, columns[v].end_lane);
                store_first(out, delivered(old, sums[r][v], start, pairs), columns[v].end_lane);
            } else if (pairs && p->wide) {
                UNROLLED for (int half = 0; half < 2; half++) {
                    int64_t *out = (int64_t *)base + at + r * out_row + half * LANES / 2;
                    const longs wide = widened((ints)sums[r][v], half);
                    store(out, (floats)(start == PG_FRESH ? wide : (longs)load(out) + wide));
                }
            } else {
                float *out = (float *)base + at + r * out_row;
                store(out, delivered(load(out), sums[r][v], start, pairs));
            }
        }
    }
}

INLINE void tiles_down(const pg_product *p, const column *columns, const int whole, const int vectors,
                       const int pairs) {
    ptrdiff_t row = 0;
    if (TALLEST_TILE == 8)
        for (; row + 8 <= p->rows; row += 8) tile(p, row, columns, whole, TALLEST_TILE, vectors, pairs);
    else if (vectors == 2) /* eight rows go faster as 4 + 4 than as 6 + 2 */
        for (; row + 6 <= p->rows && row + 8 != p->rows; row += 6) tile(p, row, columns, whole, 6, 2, pairs);
    for (; row + 4 <= p->rows; row += 4) tile(p, row, columns, whole, 4, vectors, pairs);
    if (row + 2 <= p->rows) tile(p, row, columns, whole, 2, vectors, pairs);
    if (p->rows & 1) tile(p, p->rows - 1, columns, whole, 1, vectors, pairs);
}

/* For lines shorter than a vector, where reading a whole one is not allowed. */
static void product_singly(const pg_product *p, int pairs) {
    const column only = {0, 0, 0, 1};
    pg_product at = *p;
    for (ptrdiff_t row = 0; row < p->rows; row++)
        for (ptrdiff_t i = 0; i < p->lines * p->width; i++) {
            const ptrdiff_t out = i / p->width * p->out_line + i % p->width * p->out_step;
            const float *a = p->a + row * p->a_row, *b = p->b + i / p->width * p->b_line + i % p->width;
            at.out = p->wide ? (void *)((int64_t *)p->out + out) : (void *)((float *)p->out + out);
            floats sum = splat(pairs                   ? 0.0f
                               : p->start == PG_RESUME ? ((float *)at.out)[row * p->out_row]
                               : p->bias               ? p->bias[row]
                                                       : 0.0f);
            for (ptrdiff_t d = 0; d < p->depth; d++, a += p->a_depth, b += p->b_depth)
                for (const pg_tap *tap = p->taps; tap < p->taps + p->tap_count; tap++)
                    sum = multiply_add(splat(a[tap->a]), splat(b[tap->b]), sum, pairs);
            finish_lanes(&at, row, 1, &only, &sum, pairs);
        }
}

/* Four vectors go faster as 2 + 2 than as 3 + 1. With few registers, integers need one for each
 * product, and a single vector would leave too few sums in flight. */
INLINE int vectors_in_tile(ptrdiff_t left, const int pairs) {
    if (REGISTERS == 32) return left == 4 ? 2 : (int)least(left, 3);
    return !pairs && left >= 3 && left != 4 ? 3 : 2;
}

INLINE void product_of(const pg_product *p, const int pairs) {
#ifdef NARROWER
    if (p->width <= LANES / 2 || (p->width < LANES && !p->b_padded)) {
        (pairs ? NARROWER.pair_product : NARROWER.product)(p);
        return;
    }
#endif
    if (p->width < LANES && !p->b_padded) {
        product_singly(p, pairs);
        return;
    }
    ptrdiff_t line = 0, next = 0;
    for (ptrdiff_t left = p->lines * ((p->width + LANES - 1) / LANES); left > 0;) {
        const int vectors = vectors_in_tile(left, pairs);
        int whole = p->out_step == 1;
        column columns[3];
        for (int v = 0; v < vectors; v++, left--) {
            if (left <= 0) {
                columns[v] = (column){columns[0].b, columns[0].out, 0, 0};
                whole = 0;
                continue;
            }
            /* A line's last vector moves back to end with the line, unless it is better cut short. */
            const int cut_short = p->width < LANES || (CHEAP_MASKS && p->b_padded && p->start != PG_FRESH);
            const ptrdiff_t at = cut_short ? next : least(next, p->width - LANES);
            columns[v] = (column){line * p->b_line + at, line * p->out_line + at * p->out_step, (int)(next - at),
                                  (int)least(LANES, p->width - at)};
            whole &= at + LANES <= p->width && (at == next || p->start == PG_FRESH);
            next += LANES;
            if (next >= p->width) next = 0, line++;
        }
        if (vectors == 3 && whole) tiles_down(p, columns, 1, 3, pairs);
        else if (vectors == 3) tiles_down(p, columns, 0, 3, pairs);
        else if (vectors == 2 && whole) tiles_down(p, columns, 1, 2, pairs);
        else if (vectors == 2) tiles_down(p, columns, 0, 2, pairs);
        else if (whole) tiles_down(p, columns, 1, 1, pairs);
        else tiles_down(p, columns, 0, 1, pairs);
    }
}

static void product(const pg_product *p) { product_of(p, 0); }
static void pair_product(const pg_product *p) { product_of(p, 1); }

/* Puts each two neighbouring codes of a line in a word. An odd line's last code pairs with 0. */
static void narrow(const float *codes, ptrdiff_t lines, ptrdiff_t count, float *pairs) {
    if (count % 2 == 0) count *= lines, lines = 1;
    for (int16_t *out = (int16_t *)pairs; lines > 0; lines--, codes += count, out += count + count % 2) {
        ptrdiff_t i = 0;
        BY_FOURS for (; i + 2 * LANES <= count; i += 2 * LANES) store(
            out + i, (floats)halved(truncated(load(codes + i)) & 0xFFFF, truncated(load(codes + i + LANES)) & 0xFFFF));
        for (; i < count; i++) out[i] = (int16_t)codes[i];
        if (count % 2) out[count] = 0;
    }
}

/* Puts two codes in each word. Without `high`, the upper one is 0. */
INLINE void pair_with(const float *low, const float *high, const int has_high, ptrdiff_t count, float *pairs) {
    ptrdiff_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) UNROLLED for (int lane = 0; lane < 2 * LANES; lane += LANES) {
            const words upper = has_high ? (words)truncated(load(high + i + lane)) << 16 : (words){0};
            store(pairs + i + lane, (floats)(((words)truncated(load(low + i + lane)) & 0xFFFF) | upper));
        }
    for (; i < count; i++)
        ((uint32_t *)pairs)[i] =
            ((uint32_t)(int32_t)low[i] & 0xFFFF) | (has_high ? (uint32_t)(int32_t)high[i] << 16 : 0);
}

static void pair(const float *low, const float *high, ptrdiff_t count, float *pairs) {
    if (high) pair_with(low, high, 1, count, pairs);
    else pair_with(low, NULL, 0, count, pairs);
}

/* For pg_product.b: merges each two planes into one. */
static void pair_planes(const float *codes, ptrdiff_t planes, ptrdiff_t size, float *pairs) {
    for (; planes > 1; planes -= 2, codes += 2 * size, pairs += size) pair_with(codes, codes + size, 1, size, pairs);
    if (planes) pair(codes, NULL, size, pairs);
}

/* Few processors convert 64-bit vectors, so the common case, in which all fit 32 bits, goes through
 * their low halves. */
INLINE void wide_to_floats(const int64_t *sums, ptrdiff_t count, int64_t offset, float *out) {
    longs excess = {0};
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const longs a = (longs)load(sums + i) + (uint64_t)offset;
        const longs b = (longs)load(sums + i + LANES / 2) + (uint64_t)offset;
        excess |= (a + 0x80000000u) | (b + 0x80000000u);
        store(out + i, to_floats((ints)evens((floats)a, (floats)b)));
    }
    for (int lane = 0; lane < LANES / 2; lane++)
        if (excess[lane] >> 32) i = 0;
    for (; i < count; i++) out[i] = (float)(sums[i] + offset);
}

/* The float nearest to each sum plus `offset`. Sums that are not `wide` lie within 2^30. */
static void sums_to_floats(const void *sums, int wide, ptrdiff_t count, int64_t offset, float *out) {
    const int32_t *small = sums;
    ptrdiff_t i = 0;
    if (wide) {
        wide_to_floats(sums, count, offset, out);
        return;
    }
    if (offset > -(1 << 30) && offset < 1 << 30)
        BY_FOURS for (; i + LANES <= count; i += LANES)
            store(out + i, to_floats((ints)load(small + i) + (int32_t)offset));
    for (; i < count; i++) out[i] = (float)(small[i] + offset);
}
