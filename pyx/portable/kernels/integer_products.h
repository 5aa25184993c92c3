/* Convolutions and Linear layers in integer arithmetic, whose sums are exact.
 *
 * All six functions are one product. It gathers what two columns of the result depend on into two
 * lines of scratch, and runs every row of a matrix over them. Operands 0 and 1 come as int16. */
#ifndef PACKGRAD_KERNELS_INTEGER_PRODUCTS_H
#define PACKGRAD_KERNELS_INTEGER_PRODUCTS_H

#include "../processor.h"
#include "conv.h"
#include "linear.h"
#include "windows.h"

typedef struct pg_code_product {
    const int16_t *matrix; /* `rows` rows of `depth` codes, `pitch` apart */
    int32_t rows, depth, pitch, columns;
    /* Fills `line` with the `depth` codes of `source` that belong to a column. */
    void (*gather)(const struct pg_code_product *product, int32_t column, int16_t *line);
    const int16_t *source;
    const void *shape;
    int16_t *lines;
    float *out;
    int32_t row_step, column_step; /* in `out` */
    int32_t first_bias;
    int32_t before, after; /* terms of each sum that other blocks add */
} pg_code_product;

static inline const int16_t *pg_codes_of(const pg_call *call, int index) {
    return (const int16_t *)(const void *)call->operands[index].values;
}

/* The half of an operand's staging that its `count` codes leave free. */
static inline int16_t *pg_room_after(const pg_call *call, int index, int32_t count) {
    return (int16_t *)(uintptr_t)pg_codes_of(call, index) + count;
}

PG_INLINE void pg_copy_codes(int16_t *to, int32_t to_step, const int16_t *from, int32_t from_step, int32_t count) {
    int32_t at = 0, from_at = 0;
    /* Written out, since most runs are too short for a compiler's way into an unrolled loop. */
    for (; count >= 4; count -= 4, at += 4 * to_step, from_at += 4 * from_step) {
        const int16_t *four = from + from_at;
        int16_t *places = to + at;
        places[0] = four[0], places[to_step] = four[from_step];
        four += 2 * from_step, places += 2 * to_step;
        places[0] = four[0], places[to_step] = four[from_step];
    }
    for (; count > 0; count--, at += to_step, from_at += from_step) to[at] = from[from_at];
}

/* ---- The product ---- */

/* Rows a and b times lines x and y, in the order ax, ay, bx, by. The sums must fit 32 bits. */
PG_APART void pg_code_tile(const int16_t *a, const int16_t *b, const int16_t *x, const int16_t *y, int32_t depth,
                           int32_t *tile) {
    pg_four_sums sums = {0, 0, 0, 0};
    for (const int16_t *end = a + (depth & ~15); a != end; a += 16, b += 16, x += 16, y += 16) {
        sums = pg_add_crossed_quads(sums, a, b, x, y);
        sums = pg_add_crossed_quads(sums, a + 4, b + 4, x + 4, y + 4);
        sums = pg_add_crossed_quads(sums, a + 8, b + 8, x + 8, y + 8);
        sums = pg_add_crossed_quads(sums, a + 12, b + 12, x + 12, y + 12);
    }
    for (const int16_t *end = a + (depth & 12); a != end; a += 4, b += 4, x += 4, y += 4)
        sums = pg_add_crossed_quads(sums, a, b, x, y);
    for (const int16_t *end = a + (depth & 3); a != end; a++, b++, x++, y++) sums = pg_add_crossed(sums, a, b, x, y);
    tile[0] = sums.a, tile[1] = sums.b, tile[2] = sums.c, tile[3] = sums.d;
}

/* How many products of operands 0 and 1 have a sum that 32 bits hold. */
static inline int32_t pg_terms_that_fit(const pg_call *call) {
    return INT32_MAX >> (call->code_bits[0] + call->code_bits[1] - 2);
}

PG_INLINE int32_t pg_short_sum(const float *out) {
    int32_t sum;
    memcpy(&sum, out, sizeof sum);
    return sum;
}

/* Sums that fit 32 bits wait in the result. An odd last row or column stands for its neighbour too:
 * `down` or `across` is then 0. */
PG_APART void pg_add_short_sums(const pg_code_product *p, float *out, int32_t across, const int16_t *y) {
    const int16_t *a = p->matrix;
    for (int32_t left = p->rows; left > 0; left -= 2) {
        const int32_t down = left > 1 ? p->row_step : 0;
        int32_t tile[4];
        pg_code_tile(a, left > 1 ? a + p->pitch : a, p->lines, y, p->depth, tile);
        if (p->before) {
            tile[0] += pg_short_sum(out), tile[1] += pg_short_sum(out + across);
            tile[2] += pg_short_sum(out + down), tile[3] += pg_short_sum(out + down + across);
        }
        memcpy(out, tile, 4), memcpy(out + across, tile + 1, 4);
        memcpy(out + down, tile + 2, 4), memcpy(out + down + across, tile + 3, 4);
        if (left > 2) a += 2 * p->pitch, out += 2 * down;
    }
}

PG_APART void pg_finish_short_sums(const pg_call *call, const pg_code_product *p) {
    const pg_operand *bias = pg_optional(call, 2);
    const int32_t step = p->column_step, end = p->columns * step;
    for (int32_t row = 0; row < p->rows; row++) {
        float *out = p->out + row * p->row_step;
        const float offset = bias && call->gives_codes ? pg_bias_in_codes(call, bias, p->first_bias + row) : 0.0f;
        if (call->gives_codes && fabsf(offset) < 0x1p30f) {
            const int32_t whole = (int32_t)offset;
            PG_FOR_EACH(i, p->columns, out[i * step] = (float)(pg_short_sum(out + i * step) + whole));
        } else {
            for (int32_t at = 0; at != end; at += step) {
                const pg_sum sum = {0.0f, pg_short_sum(out + at)};
                out[at] = pg_finish(call, call->operands[0].scale, sum, bias, p->first_bias + row);
            }
        }
    }
}

/* Longer sums are made of parts that fit 32 bits, and wait at the start of `work`. */
PG_APART void pg_add_long_sums(const pg_call *call, const pg_code_product *p, int32_t column, const int16_t *y) {
    for (int32_t row = 0; row < p->rows; row += 2) {
        const int16_t *a = p->matrix + row * p->pitch, *b = row + 1 < p->rows ? a + p->pitch : a;
        int64_t totals[4] = {0, 0, 0, 0};
        for (int32_t done = 0, some, tile[4]; done < p->depth; done += some) {
            some = pg_least(p->depth - done, pg_terms_that_fit(call));
            pg_code_tile(a + done, b + done, p->lines + done, y + done, some, tile);
            for (int i = 0; i < 4; i++) totals[i] += tile[i];
        }
        for (int i = 0; i < 4; i++) {
            if (row + i / 2 == p->rows || column + i % 2 == p->columns) continue;
            const int32_t at = (row + i / 2) * p->row_step + (column + i % 2) * p->column_step;
            pg_sum sum = {0.0f, 0};
            if (p->before) sum = pg_resume(call, p->out, at);
            sum.whole += totals[i];
            if (p->after) pg_suspend(call, p->out, at, sum);
            else
                p->out[at] =
                    pg_finish(call, call->operands[0].scale, sum, pg_optional(call, 2), p->first_bias + row + i / 2);
        }
    }
}

PG_APART void pg_multiply_codes(const pg_call *call, const pg_code_product *p) {
    /* Half of the range is left for a bias. */
    const int is_short = p->before + p->depth + p->after <= pg_terms_that_fit(call) / 2;
    for (int32_t column = 0; column < p->columns; column += 2) {
        const int is_pair = column + 1 < p->columns;
        int16_t *y = p->lines + is_pair * p->depth;
        p->gather(p, column, p->lines);
        if (is_pair) p->gather(p, column + 1, y);
        if (is_short) pg_add_short_sums(p, p->out + column * p->column_step, is_pair * p->column_step, y);
        else pg_add_long_sums(call, p, column, y);
    }
    if (is_short && !p->after) pg_finish_short_sums(call, p);
}

/* Chooses what the call gives, and returns a product that is whole in this block and has rows that
 * lie one after the other, both in its matrix and in the result. */
static inline pg_code_product pg_begin_codes(pg_call *call, const void *shape, int32_t depth, int32_t columns) {
    const pg_code_product p = {NULL,       call->rows, depth,   depth, columns, NULL, NULL, shape,
                               call->work, call->out,  columns, 1,     0,       0,    0};
    const int16_t *x = pg_codes_of(call, 0);
    const pg_operand *bias = pg_optional(call, 2);
    int32_t zeros = 0;
    while (bias && zeros < call->operands[0].size && !x[zeros]) zeros++;
    pg_choose_result(call, call->operands[0].scale, zeros == call->operands[0].size, bias);
    return p;
}

/* If the block ends or starts within `rows` that are summed, the lines come after `count` long sums. */
static inline int16_t *pg_lines_after_sums(const pg_call *call, int32_t rows, int32_t count) {
    return (int16_t *)call->work + (call->first % rows || call->rows % rows ? 4 * count : 0);
}

/* ---- Convolutions. A row of the call is one output channel. ---- */

/* The window at one position of the output, in the order of a row of weights. */
static inline void pg_gather_window(const pg_code_product *p, int32_t position, int16_t *line) {
    const pg_conv *c = p->shape;
    const int32_t taps = c->height.kernel * c->width.kernel, in_size = c->height.size * c->width.size;
    const pg_reach down = pg_taps_inside(&c->height, position / c->width.out);
    const pg_reach across = pg_taps_inside(&c->width, position % c->width.out);
    if (down.count * across.count < taps) memset(line, 0, (size_t)p->depth * sizeof *line);
    for (int32_t ky = 0; ky < down.count; ky++) {
        const int16_t *x = p->source + (down.start + ky * c->height.dilation) * c->width.size + across.start;
        int16_t *to = line + (down.first + ky) * c->width.kernel + across.first;
        for (int32_t kx = 0; kx < across.count; kx++)
            pg_copy_codes(to + kx, taps, x + kx * c->width.dilation, in_size, c->group_inputs);
    }
}

/* What one weight meets in each window. */
static inline void pg_gather_under_weight(const pg_code_product *p, int32_t weight, int16_t *line) {
    const pg_conv *c = p->shape;
    const int32_t weight_line = weight / c->width.kernel, channel = weight_line / c->height.kernel;
    const pg_reach down = pg_windows_inside(&c->height, weight_line % c->height.kernel);
    const pg_reach across = pg_windows_inside(&c->width, weight % c->width.kernel);
    if (down.count * across.count < p->depth) memset(line, 0, (size_t)p->depth * sizeof *line);
    for (int32_t y = 0; y < down.count; y++) {
        const int32_t from =
            (channel * c->height.size + down.start + y * c->height.stride) * c->width.size + across.start;
        pg_copy_codes(line + (down.first + y) * c->width.out + across.first, 1, p->source + from, c->width.stride,
                      across.count);
    }
}

/* The gradients of the windows that cover one position of the input: for each tap, every channel's. */
static inline void pg_gather_covering(const pg_code_product *p, int32_t position, int16_t *line) {
    const pg_conv *c = p->shape;
    const int32_t channels = p->depth / (c->height.kernel * c->width.kernel);
    for (int32_t ky = 0; ky < c->height.kernel; ky++) {
        const int32_t y = pg_window_reaching(&c->height, position / c->width.size, ky);
        for (int32_t kx = 0; kx < c->width.kernel; kx++, line += channels) {
            const int32_t x = pg_window_reaching(&c->width, position % c->width.size, kx);
            if (y < 0 || x < 0) memset(line, 0, (size_t)channels * sizeof *line);
            else pg_copy_codes(line, 1, p->source + y * c->width.out + x, c->height.out * c->width.out, channels);
        }
    }
}

/* The rows of the block from its row `done` on that belong to one group. */
static inline int32_t pg_rows_in_group(const pg_call *call, const pg_conv *c, int32_t done) {
    return pg_least(call->rows - done, c->group_outputs - (call->first + done) % c->group_outputs);
}

/* Multiplies the block of the operand that is `cut` with its groups of operand `x`. */
static inline int pg_multiply_groups(pg_call *call, const pg_conv *c, pg_code_product *p, int cut, int x) {
    for (int32_t done = 0; done < call->rows; done += p->rows) {
        const int32_t row = p->first_bias = call->first + done;
        p->rows = pg_rows_in_group(call, c, done);
        p->matrix = pg_codes_of(call, cut) + done * p->depth;
        p->source = pg_codes_of(call, x) + row / c->group_outputs * c->group_inputs * c->height.size * c->width.size;
        p->out = call->out + done * p->columns;
        pg_multiply_codes(call, p);
    }
    return PG_OK;
}

/* (x, weight[, bias]) */
static inline int pg_integer_conv_forward(pg_call *call, const pg_conv *c) {
    pg_code_product p =
        pg_begin_codes(call, c, c->group_inputs * c->height.kernel * c->width.kernel, c->height.out * c->width.out);
    p.gather = pg_gather_window;
    return pg_multiply_groups(call, c, &p, 1, 0);
}

/* (dy, x) */
static inline int pg_integer_conv_weight_grad(pg_call *call, const pg_conv *c) {
    pg_code_product p =
        pg_begin_codes(call, c, c->height.out * c->width.out, c->group_inputs * c->height.kernel * c->width.kernel);
    p.gather = pg_gather_under_weight;
    return pg_multiply_groups(call, c, &p, 0, 1);
}

/* (dy, weight[, bias]). Each block of the weight adds its share. */
static inline int pg_integer_conv_input_grad(pg_call *call, const pg_conv *c) {
    const int32_t taps = c->height.kernel * c->width.kernel, weights = c->group_inputs * taps;
    int16_t *turned = pg_room_after(call, 1, call->rows * weights);
    pg_code_product p = pg_begin_codes(call, c, 0, c->height.size * c->width.size);
    p.gather = pg_gather_covering;
    p.lines = pg_lines_after_sums(call, c->group_outputs, c->group_inputs * p.columns);
    p.matrix = turned;
    p.rows = c->group_inputs;
    for (int32_t done = 0, rows; done < call->rows; done += rows) {
        const int32_t row = call->first + done;
        rows = pg_rows_in_group(call, c, done);
        for (int32_t at = 0; at < weights; at++)
            pg_copy_codes(turned + at * rows, 1, pg_codes_of(call, 1) + done * weights + at, weights, rows);
        p.depth = p.pitch = rows * taps;
        p.before = row % c->group_outputs * taps;
        p.after = c->group_outputs * taps - p.before - p.depth;
        p.source = pg_codes_of(call, 0) + row * c->height.out * c->width.out;
        p.first_bias = row / c->group_outputs * c->group_inputs;
        p.out = call->out + p.first_bias * p.columns;
        pg_multiply_codes(call, &p);
    }
    return PG_OK;
}

/* ---- Linear layers. A row of the call is one output. ---- */

static inline void pg_gather_row(const pg_code_product *p, int32_t row, int16_t *line) {
    memcpy(line, p->source + row * p->depth, (size_t)p->depth * sizeof *line);
}

static inline void pg_gather_column(const pg_code_product *p, int32_t column, int16_t *line) {
    pg_copy_codes(line, 1, p->source + column, p->columns, p->depth);
}

/* (x, weight[, bias]) */
static inline int pg_integer_linear_forward(pg_call *call, const pg_linear *linear) {
    pg_code_product p = pg_begin_codes(call, linear, linear->inputs, linear->vectors);
    p.gather = pg_gather_row;
    p.source = pg_codes_of(call, 0);
    p.matrix = pg_codes_of(call, 1);
    p.out += p.first_bias = call->first;
    p.row_step = 1;
    p.column_step = linear->outputs;
    pg_multiply_codes(call, &p);
    return PG_OK;
}

/* (dy, weight) */
static inline int pg_integer_linear_input_grad(pg_call *call, const pg_linear *linear) {
    pg_code_product p = pg_begin_codes(call, linear, call->rows, linear->inputs);
    p.gather = pg_gather_column;
    p.lines = pg_lines_after_sums(call, linear->outputs, linear->vectors * linear->inputs);
    p.source = pg_codes_of(call, 1);
    p.matrix = pg_codes_of(call, 0) + call->first;
    p.rows = linear->vectors;
    p.pitch = linear->outputs;
    p.before = call->first;
    p.after = linear->outputs - call->first - call->rows;
    pg_multiply_codes(call, &p);
    return PG_OK;
}

/* (dy, x) */
static inline int pg_integer_linear_weight_grad(pg_call *call, const pg_linear *linear) {
    int16_t *turned = pg_room_after(call, 0, call->operands[0].size);
    pg_code_product p = pg_begin_codes(call, linear, linear->vectors, linear->inputs);
    for (int32_t r = 0; r < call->rows; r++)
        pg_copy_codes(turned + r * p.depth, 1, pg_codes_of(call, 0) + call->first + r, linear->outputs, p.depth);
    p.gather = pg_gather_column;
    p.source = pg_codes_of(call, 1);
    p.matrix = turned;
    pg_multiply_codes(call, &p);
    return PG_OK;
}

#endif
