/* Convolutions from bytes to bytes.
 *
 * Each lane computes an output channel, so that any stride and the smallest map fill a vector. The
 * weights of a block of channels are turned into a panel, and its codes are turned back, a run of
 * 16 positions at a time. Padding holds the code of 0, whose products the seeds take away again. */

enum { RUN = 16, VECTOR_BYTES = 4 * LANES, TILE_SUMS = REGISTERS / 2 };

/* A step of a sum takes a word of the image and of the panel: of four channels, either all as
 * bytes, or the even or the odd two as 16-bit halves. */
#ifdef BYTE_PRODUCTS
enum { STEPS_IN_FOUR = 1, EACH_PART = 0x01010101 };
INLINE ints add_step(ints codes, ints weights, ints sum) { return add_byte_sums(codes, weights, sum); }
INLINE ints weights_of_step(ints four, int step UNUSED) { return four; }

INLINE ints codes_of_step(const uint8_t *const x[4], ptrdiff_t i, int step UNUSED) {
    return load_codes(x[0] + i) | load_codes(x[1] + i) << 8 | load_codes(x[2] + i) << 16 |
           (ints)((words)load_codes(x[3] + i) << 24);
}
#else
enum { STEPS_IN_FOUR = 2, EACH_PART = 0x00010001 };
typedef int16_t shorts VECTOR(4 * LANES);
INLINE ints add_step(ints codes, ints weights, ints sum) { return add_pair_sums(codes, weights, sum); }
INLINE ints weights_of_step(ints four, int step) { return (ints)((shorts)((words)four << (step ? 0 : 8)) >> 8); }

INLINE ints codes_of_step(const uint8_t *const x[4], ptrdiff_t i, int step) {
    return load_codes(x[step] + i) | load_codes(x[step + 2] + i) << 16;
}
#endif

typedef struct {
    pg_byte_conv c;
    ptrdiff_t rows, taps, in_size, positions, line, padded, steps;
    int32_t *mantissas, *exponents, *seeds, *origins, *spots, *reaches;
    uint8_t *image, *copy, *codes;
    ints *turned, *panel;
} byte_job;

/* ---- Each row's ratio and seed, as pg_ratio_of_row and pg_seed_of_row give them ---- */

/* False if a ratio reaches a quarter, or if a sum could pass 32 bits. */
static int prepare_rows(const byte_job *j) {
    const pg_byte_conv *c = &j->c;
    const int32_t most = (int32_t)(INT32_MAX - 256 - c->group_inputs * j->taps * 255 * 128);
    ints unfit = {0};
    for (ptrdiff_t row = 0; row < j->rows; row += LANES) {
        const ptrdiff_t count = least(LANES, j->rows - row);
        const floats scales = c->per_row ? load_first(c->weight_scales + row, count) : splat(c->weight_scales[0]);
        float each[LANES];
        longs bits[2];
        store(each, scales);
        UNROLLED for (int half = 0; half < 2; half++) {
            const doubles real = (double)c->x_scale * load_doubles(each + half * LANES / 2) / (double)c->y_scale;
            bits[half] = ((longs)real + (1 << 21)) >> 22; /* rounding carries into the exponent */
        }
        const ints exponent = (ints)evens((floats)(bits[0] >> 30), (floats)(bits[1] >> 30)) - 1022;
        store(j->mantissas + row, (floats)(((ints)evens((floats)bits[0], (floats)bits[1]) & 0x3FFFFFFF) | 1 << 30));
        store(j->exponents + row, (floats)exponent);

        ints seed = {0};
        if (c->bias) {
            const floats unit = greater(c->x_scale * scales, splat(PG_LEAST_NORMAL));
            const floats stored = load_first(c->bias + row, count);
            const floats own = c->bias_scales ? load_first(c->bias_scales + row, count) : splat(0.0f);
            const floats steps = (c->bias_scales ? to_floats((ints)stored) * own : stored) / unit;
            const floats bounded = lesser(greater(steps, splat(-0x1.fffffep30f)), splat(0x1.fffffep30f));
            seed = (ints)choose(own == unit, stored, (floats)rounded_half_away(bounded));
        }
        store(j->seeds + row, (floats)seed);
        unfit |= (exponent > -2) | (seed > most) | (seed < -most);
    }
    return !lane_bits(unfit);
}

/* ---- Turning: between a row of bytes for each lane, and vectors of their words ---- */

INLINE void transpose_quads(floats v[4]) {
    const floats early01 = INTERLEAVE_LOW(v[0], v[1]), late01 = INTERLEAVE_HIGH(v[0], v[1]);
    const floats early23 = INTERLEAVE_LOW(v[2], v[3]), late23 = INTERLEAVE_HIGH(v[2], v[3]);
    v[0] = SHUFFLE_QUADS(early01, early23, 0, 1, 0, 1);
    v[1] = SHUFFLE_QUADS(early01, early23, 2, 3, 2, 3);
    v[2] = SHUFFLE_QUADS(late01, late23, 0, 1, 0, 1);
    v[3] = SHUFFLE_QUADS(late01, late23, 2, 3, 2, 3);
}

INLINE void load_run(const uint8_t *x, const ptrdiff_t *offsets, floats v[4]) {
    UNROLLED for (int k = 0; k < 4; k++) v[k] = load_quads((const char *)x, offsets + k);
    transpose_quads(v);
}

INLINE void store_run(uint8_t *out, ptrdiff_t out_row, floats v[4]) {
    transpose_quads(v);
    UNROLLED for (int lane = 0; lane < LANES; lane++, out += out_row) {
        OPAQUE(out);
        store_quad(out, quad_of(v[lane % 4], lane / 4));
    }
}

/* These bytes, or a copy of them if a run that starts among them could pass `end`. */
INLINE const uint8_t *readable(const byte_job *j, const uint8_t *x, ptrdiff_t count, const uint8_t *end) {
    return end - x >= count + RUN ? x : memcpy(j->copy, x, (size_t)count);
}

/* Lanes past the last row repeat it. */
static void turn_weights(const byte_job *j, ptrdiff_t row, ptrdiff_t count) {
    const ptrdiff_t depth = j->c.group_inputs * j->taps;
    const uint8_t *weight = readable(j, j->c.weight + row * depth, count * depth, j->c.weight + j->rows * depth);
    floats *turned = (floats *)j->turned;
    ptrdiff_t offsets[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) offsets[lane] = least(lane, count - 1) * depth;
    for (const uint8_t *end = weight + depth; weight < end; weight += RUN, turned += 4) {
        floats v[4];
        OPAQUE(weight);
        load_run(weight, offsets, v);
        UNROLLED for (int k = 0; k < 4; k++) turned[k] = v[k];
    }
}

/* Weight k of each row, in the lowest byte. */
INLINE words turned_weight(const ints *turned, size_t k) { return (words)turned[k / 4] >> (int)(k % 4 * 8); }

/* Fills every other vector of the panel, and returns the sums of an input that is all 0. */
static ints fill_panel(const byte_job *j, ints *panel) {
    const ptrdiff_t inputs = j->c.group_inputs, taps = j->taps;
    const ints zero = (ints)((words)splat_int(j->c.x_zero) * EACH_PART), *turned = j->turned;
    ints sum = {0};
    ptrdiff_t channel = 0;
    for (; taps == 1 && channel + 4 <= inputs; channel += 4)
        UNROLLED for (int step = 0; step < STEPS_IN_FOUR; step++, panel += 2) sum =
            add_step(zero, *panel = weights_of_step(turned[channel >> 2], step), sum);
    for (; channel < inputs; channel += 4) {
        const ptrdiff_t present = least(4, inputs - channel);
        for (ptrdiff_t tap = 0; tap < taps; tap++) {
            words four = {0};
            UNROLLED for (int k = 0; k < 4; k++) if (k < present) four |=
                (turned_weight(turned, (size_t)((channel + k) * taps + tap)) & 255) << 8 * k;
            UNROLLED for (int step = 0; step < STEPS_IN_FOUR; step++) if (step < present) {
                sum = add_step(zero, *panel = weights_of_step((ints)four, step), sum);
                panel += 2;
            }
        }
    }
    return sum;
}

/* ---- The sums ---- */

/* In a depthwise image each lane has a word of its own. */
INLINE void byte_tile(const byte_job *j, const int32_t *origins, const ints *seeds, ints (*out)[2], const int positions,
                      const int vectors, const int depthwise) {
    const uint8_t *x[TILE_SUMS];
    const ints *panel = j->panel;
    ints sums[TILE_SUMS][2];
    UNROLLED for (int p = 0; p < positions; p++) {
        x[p] = j->image + origins[p];
        OPAQUE(x[p]);
        UNROLLED for (int v = 0; v < vectors; v++) sums[p][v] = seeds[v];
    }
    const int32_t *reach = j->reaches, *const end = reach + j->steps;
    do {
        const ptrdiff_t at = *reach;
        ints weights[2];
        UNROLLED for (int v = 0; v < vectors; v++) {
            weights[v] = panel[v];
            IN_REGISTER(weights[v]);
        }
        UNROLLED for (int p = 0; p < positions; p++) {
            const ints codes = depthwise ? (ints)load(x[p] + at) : splat_int(load_word(x[p] + at));
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[p][v] = (depthwise ? add_pair_sums : add_step)(codes, weights[v], sums[p][v]);
                IN_REGISTER(sums[p][v]);
            }
        }
        panel += 2;
    } while (++reach < end);
    UNROLLED for (int p = 0; p < positions; p++) UNROLLED for (int v = 0; v < vectors; v++) out[p][v] = sums[p][v];
}

/* After a ReLU the code of 0 is 0, and no negative result is kept. */
INLINE void finish_run(ints (*sums)[2], int v, ptrdiff_t length, ratios ratio, int32_t zero, uint8_t *out,
                       ptrdiff_t out_row) {
    floats fours[4] = {{0}};
    UNROLLED for (int k = 0; k < 4; k++) {
        if (k && 4 * k >= length) break;
        ints codes[4];
        UNROLLED for (int i = 0; i < 4; i++) codes[i] =
            zero ? rescaled(sums[4 * k + i][v], ratio, zero) : rescaled_if_positive(sums[4 * k + i][v], ratio);
        fours[k] = (floats)saturated_bytes(codes[0], codes[1], codes[2], codes[3]);
    }
    store_run(out, out_row, fours);
}

/* The `count` rows from `row`, whose weights are in the panel. `excess` is what their sums have too much. */
INLINE void byte_block(const byte_job *j, ptrdiff_t row, ptrdiff_t count, const ints *excess, const int vectors,
                       const int depthwise) {
    const int tile = vectors == 1 ? 8 : TILE_SUMS / 2;
    const ptrdiff_t positions = j->positions;
    const int32_t zero = j->c.y_zero;
    ints seeds[2], sums[RUN][2];
    ratios ratio[2];
    UNROLLED for (int v = 0; v < vectors; v++) {
        const ptrdiff_t at = row + v * LANES;
        const ints present = LANE_INDEX < (int32_t)(count - v * LANES);
        seeds[v] = ((ints)load(j->seeds + at) & present) - excess[v];
        ratio[v] = ratios_of((ints)load(j->mantissas + at) & present, (ints)load(j->exponents + at) | ~present);
        UNROLLED for (int p = 0; p < RUN; p++) sums[p][v] = splat_int(0);
    }
    /* Backwards, since the last run of a row may spill into the next row's first. */
    for (ptrdiff_t first = (positions - 1) / RUN * RUN; first >= 0; first -= RUN) {
        const ptrdiff_t length = least(RUN, positions - first);
        const int32_t *origins = j->origins + first;
        ptrdiff_t p = 0;
        for (; p + tile <= length; p += tile) byte_tile(j, origins + p, seeds, sums + p, tile, vectors, depthwise);
        for (; tile > 4 && p + 4 <= length; p += 4) byte_tile(j, origins + p, seeds, sums + p, 4, vectors, depthwise);
        for (; p < length; p++) byte_tile(j, origins + p, seeds, sums + p, 1, vectors, depthwise);
        for (int v = 0; v < vectors; v++) {
            uint8_t *out = j->codes + v * LANES * positions + first;
            if (zero) finish_run(sums, v, length, ratio[v], zero, out, positions);
            else finish_run(sums, v, length, ratio[v], 0, out, positions);
        }
    }
    memcpy(j->c.out + row * positions, j->codes, (size_t)(count * positions));
}

/* ---- The image ---- */

/* out[line, i] = start + line * line_step + i * step. It may write a vector more. */
static void fill_offsets(int32_t *out, ptrdiff_t lines, ptrdiff_t count, ptrdiff_t start, ptrdiff_t line_step,
                         ptrdiff_t step) {
    for (; lines > 0; lines--, out += count, start += line_step)
        for (ptrdiff_t i = 0; i < count; i += LANES)
            store(out + i, (floats)((words)(LANE_INDEX + (int32_t)i) * (uint32_t)step + (uint32_t)start));
}

/* The offsets of windows and taps, in an image with `unit` bytes at each position. */
static void find_windows(const byte_job *j, ptrdiff_t unit, int32_t *taps) {
    const pg_slide *h = &j->c.height, *w = &j->c.width;
    fill_offsets(j->origins, h->out, w->out, 0, unit * h->stride * j->line, unit * w->stride);
    fill_offsets(taps, h->kernel, w->kernel, 0, unit * h->dilation * j->line, unit * w->dilation);
}

static void fill_words(uint8_t *out, ptrdiff_t count, ints word) {
    for (ptrdiff_t i = 0; i < count; i += LANES) store(out + 4 * i, (floats)word);
}

/* A plane for each step of a group's channels. */
static void widen_group(const byte_job *j, ptrdiff_t group) {
    const pg_byte_conv *c = &j->c;
    const ptrdiff_t inputs = c->group_inputs, size = j->in_size, line = j->line, padded = j->padded;
    const ptrdiff_t width = line == c->width.size ? size : c->width.size, whole = width - width % LANES;
    const ints zero = (ints)((words)splat_int(c->x_zero) * EACH_PART), inside = LANE_INDEX < (int32_t)(width - whole);
    const uint8_t *const end = c->x + c->groups * inputs * size;
    uint8_t *plane = j->image;
    for (ptrdiff_t channel = 0; channel < inputs; channel += 4) {
        const ptrdiff_t present = least(4, inputs - channel);
        const uint8_t *first = readable(j, c->x + (group * inputs + channel) * size, present * size, end), *x[4];
        UNROLLED for (int k = 0; k < 4; k++) x[k] = first + least(k, present - 1) * size;
        UNROLLED for (int step = 0; step < STEPS_IN_FOUR; step++) {
            if (step >= present) break;
            if (padded > size) fill_words(plane, padded, zero);
            uint8_t *out = plane + 4 * (c->height.pad * line + c->width.pad);
            for (ptrdiff_t at = 0; at < size; at += width, out += 4 * line) {
                for (ptrdiff_t i = 0; i < whole; i += LANES) store(out + 4 * i, (floats)codes_of_step(x, at + i, step));
                if (whole < width)
                    store(out + 4 * whole, choose(inside, (floats)codes_of_step(x, at + whole, step), (floats)zero));
            }
            plane += 4 * padded;
        }
    }
}

static void convolve_groups(byte_job *j) {
    const ptrdiff_t inputs = j->c.group_inputs, outputs = j->c.group_outputs;
    int32_t *const taps = (int32_t *)j->turned;
    find_windows(j, 4, taps);
    for (ptrdiff_t channel = 0, plane = 0; channel < inputs; channel += 4, plane += STEPS_IN_FOUR)
        for (ptrdiff_t tap = 0; tap < j->taps; tap++)
            for (ptrdiff_t step = 0; step < least(STEPS_IN_FOUR, inputs - channel); step++)
                j->reaches[j->steps++] = (int32_t)(4 * (plane + step) * j->padded + taps[tap]);
    for (ptrdiff_t group = 0; group < j->c.groups; group++) {
        widen_group(j, group);
        for (ptrdiff_t row = group * outputs, end = row + outputs; row < end; row += 2 * LANES) {
            const ptrdiff_t count = least(2 * LANES, end - row);
            ints excess[2] = {{0}};
            for (int v = 0; v * LANES < count; v++) {
                turn_weights(j, row + v * LANES, least(LANES, count - v * LANES));
                excess[v] = fill_panel(j, j->panel + v);
            }
            if (count > LANES) byte_block(j, row, count, excess, 2, 0);
            else byte_block(j, row, count, excess, 1, 0);
        }
    }
}

/* A vector for each position, with the input of each of `count` rows in its lane. */
static void widen_depthwise(const byte_job *j, ptrdiff_t row, ptrdiff_t count) {
    const ptrdiff_t size = j->in_size, copies = j->c.group_outputs;
    const int32_t *spots = j->spots;
    uint8_t *const image = j->image;
    ptrdiff_t offsets[LANES], offset = 0, copy = row % copies;
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        offsets[lane] = offset;
        if (lane + 1 < count && ++copy == copies) copy = 0, offset += size;
    }
    const uint8_t *x = readable(j, j->c.x + row / copies * size, offset + size, j->c.x + j->c.groups * size);
    for (ptrdiff_t left = size; left > 0; left -= RUN, x += RUN, spots += RUN) {
        floats v[4];
        OPAQUE(x);
        load_run(x, offsets, v);
        UNROLLED for (int p = 0; p < RUN; p++) {
            if (p % 4 == 0 && p >= left) break;
            store(image + spots[p], (floats)((words)v[p / 4] >> p % 4 * 8 & 255));
        }
    }
}

static void convolve_depthwise(byte_job *j) {
    const pg_slide *h = &j->c.height, *w = &j->c.width;
    const ints zero = splat_int(j->c.x_zero);
    find_windows(j, VECTOR_BYTES, j->reaches);
    j->steps = j->taps;
    fill_offsets(j->spots, h->size, w->size, VECTOR_BYTES * (h->pad * j->line + w->pad), VECTOR_BYTES * j->line,
                 VECTOR_BYTES);
    fill_offsets(j->spots + j->in_size, 1, 4, VECTOR_BYTES * j->padded, 0, 0); /* what is read in excess goes aside */
    fill_words(j->image, LANES * j->padded, zero);
    for (ptrdiff_t row = 0; row < j->rows; row += LANES) {
        const ptrdiff_t count = least(LANES, j->rows - row);
        ints excess = {0};
        turn_weights(j, row, count);
        for (ptrdiff_t tap = 0; tap < j->taps; tap++) {
            j->panel[2 * tap] = (ints)(turned_weight(j->turned, (size_t)tap) << 24) >> 24;
            excess = add_pair_sums(zero, j->panel[2 * tap], excess);
        }
        widen_depthwise(j, row, count);
        byte_block(j, row, count, &excess, 1, 1);
    }
}

/* Returns 0, having written nothing, if 32-bit lanes cannot give these codes exactly. */
static int convolve_bytes(const pg_byte_conv *c, void *work) {
    const pg_byte_conv_work at = pg_lay_out_byte_conv(c);
    uint8_t *const base = (uint8_t *)work + (-(uintptr_t)work & (4 * PG_MAX_LANES - 1));
    byte_job j = {
        .c = *c,
        .rows = c->groups * c->group_outputs,
        .taps = c->height.kernel * c->width.kernel,
        .in_size = c->height.size * c->width.size,
        .positions = c->height.out * c->width.out,
        .line = pg_padded_size(&c->width),
        .padded = pg_padded_size(&c->height) * pg_padded_size(&c->width),
        .mantissas = (int32_t *)(base + at.mantissas),
        .exponents = (int32_t *)(base + at.exponents),
        .seeds = (int32_t *)(base + at.seeds),
        .origins = (int32_t *)(base + at.origins),
        .spots = (int32_t *)(base + at.spots),
        .reaches = (int32_t *)(base + at.reaches),
        .image = base + at.image,
        .copy = base + at.copy,
        .codes = base + at.codes,
        .turned = (ints *)(base + at.turned),
        .panel = (ints *)(base + at.panel),
    };
    if (!prepare_rows(&j)) return 0;
    if (pg_is_depthwise(c)) convolve_depthwise(&j);
    else convolve_groups(&j);
    return 1;
}
