/* Convolutions whose outputs each read one channel, which leaves too little to share in a tile.
 *
 * A strip of the channel's lines is copied into scratch with its padding, so no window meets an edge.
 * Scratch holds one row's weights, each line filled up to a multiple of four, and then the strip. */
#ifndef PACKGRAD_KERNELS_INT8_DEPTHWISE_H
#define PACKGRAD_KERNELS_INT8_DEPTHWISE_H

#include "conv.h"
#include "rescaling.h"

/* int8_scratch.py declares the scratch by the same rules. */
#define PG_STRIP_BYTES 512
#define PG_DEPTHWISE_TAPS 1024
#define PG_DEPTHWISE_ROWS 7 /* to a channel; more of them repay the gathering of patches */

static inline int pg_is_depthwise(const pg_conv *c) {
    return c->group_inputs == 1 && c->group_outputs <= PG_DEPTHWISE_ROWS && c->height.dilation == 1 &&
           c->width.dilation == 1 && c->height.kernel * c->width.kernel <= PG_DEPTHWISE_TAPS;
}

typedef struct {
    const pg_conv *shape;
    pg_four_weights *weights;
    uint8_t *bytes;
    int32_t pitch, quads; /* bytes in a line of the strip; fours in a line of weights */
    int32_t lines;        /* of output, that the strip serves now */
    pg_row row;
} pg_strip;

/* Copies the lines from `top` on. The padding at both sides is there already. */
PG_APART void pg_fill_strip(const pg_strip *s, const uint8_t *x, int32_t top, int32_t zero) {
    const pg_axis *down = &s->shape->height, *across = &s->shape->width;
    const int32_t pitch = s->pitch, width = across->size, height = down->size;
    const int32_t count = pg_least(width, pitch - across->pad),
                  end = top + (s->lines - 1) * down->stride + down->kernel;
    if (count <= 0) return;
    uint8_t *to = s->bytes + across->pad;
    for (int32_t line = top, at = 0; line < end; line++, at += pitch) {
        if ((uint32_t)line < (uint32_t)height) pg_copy_bytes(to + at, x + line * width, count);
        else
            for (int32_t i = 0; i < count; i++) to[at + i] = (uint8_t)zero;
    }
}

/* Takes a row's weights, and returns their sum. */
PG_INLINE int32_t pg_take_taps(pg_four_weights *to, const int8_t *weights, int32_t lines, int32_t width) {
    static const uint8_t ones[4] = {1, 1, 1, 1};
    int32_t total = 0;
    for (; lines > 0; lines--, weights += width)
        for (int32_t at = 0; at < width; at += 4, to++) {
            int8_t four[4] = {weights[at], 0, 0, 0};
            if (at + 1 < width) four[1] = weights[at + 1];
            if (at + 2 < width) four[2] = weights[at + 2];
            if (at + 3 < width) four[3] = weights[at + 3];
            *to = pg_load_weights(four);
            total = pg_add_bytes(total, ones, *to, 4);
        }
    return total;
}

PG_INLINE int32_t pg_window_sum(const pg_strip *s, const uint8_t *corner) {
    const int32_t lines = s->shape->height.kernel, quads = s->quads, pitch = s->pitch;
    int32_t sum = 0;
    for (int32_t quad = 0; quad < quads; quad++)
        for (int32_t line = 0; line < lines; line++)
            sum = pg_add_bytes(sum, corner + line * pitch + 4 * quad, s->weights[line * quads + quad], 4);
    return sum;
}

/* Windows of any size. `wide` is NULL unless the row is. */
PG_APART void pg_slide(const pg_strip *s, const pg_wide_row *wide, uint8_t *out) {
    const pg_conv *c = s->shape;
    for (int32_t line = 0; line < s->lines; line++)
        for (int32_t at = 0; at < c->width.out; at++) {
            const int32_t sum = pg_window_sum(s, s->bytes + line * c->height.stride * s->pitch + at * c->width.stride);
            *out++ = wide ? pg_wide_code(sum, wide) : pg_code(s->row.seed + sum, s->row.scaler);
        }
}

/* Windows of 3 by 3, whose weights can stay in registers. */
PG_APART void pg_slide_3_by_3(const pg_strip *s, uint8_t *out) {
    const pg_four_weights top = s->weights[0], middle = s->weights[1], bottom = s->weights[2];
    const pg_row row = s->row;
    const int32_t pitch = s->pitch, stride = s->shape->width.stride, count = s->shape->width.out;
    const int32_t line_step = s->shape->height.stride * pitch, lines = s->lines;
    for (int32_t line = 0; line < lines; line++) {
        const uint8_t *x = s->bytes + line * line_step, *const end = out + count;
        for (;; x += stride) {
            int32_t sum = pg_add_bytes(row.seed, x, top, 3);
            sum = pg_add_bytes(sum, x + pitch, middle, 3);
            *out++ = pg_code(pg_add_bytes(sum, x + 2 * pitch, bottom, 3), row.scaler);
            if (out == end) break;
        }
    }
}

/* (x, weight[, bias]) */
PG_APART void pg_depthwise(const pg_call *call, const pg_conv *c, const pg_grids *grids) {
    const pg_axis *down = &c->height, *across = &c->width;
    const int32_t taps = down->kernel * across->kernel, positions = down->out * across->out;
    const int32_t rows = call->out_size / positions;
    const uint8_t *x = pg_bytes(call, 0);
    const int is_3_by_3 = down->kernel == 3 && across->kernel == 3;
    pg_strip s;
    s.shape = c;
    s.quads = (across->kernel + 3) / 4;
    s.pitch = (across->out - 1) * across->stride + 4 * s.quads;
    s.weights = call->work;
    s.bytes = (uint8_t *)(s.weights + down->kernel * s.quads);
    const int32_t spare = PG_STRIP_BYTES / s.pitch - down->kernel;
    const int32_t most = pg_least(down->out, spare > 0 ? spare / down->stride + 1 : 1);
    memset(s.bytes, grids->x_zero, (size_t)((most - 1) * down->stride + down->kernel) * (size_t)s.pitch);

    for (int32_t row = 0, member = 0; row < rows; row++) {
        /* The strip holds plain codes, so their zero comes off the seed. */
        const int8_t *weights = (const int8_t *)pg_bytes(call, 1) + row * taps;
        const int32_t offset =
            grids->x_zero * (is_3_by_3 ? pg_take_taps(s.weights, weights, 3, 3)
                                       : pg_take_taps(s.weights, weights, down->kernel, across->kernel));
        pg_wide_row wide;
        s.row = *pg_rows(call, grids, taps, row, 1, &s.row);
        const int is_wide = pg_is_wide(s.row.scaler);
        if (is_wide) {
            wide = pg_wide_row_at(call, grids, row);
            wide.seed -= offset;
        }
        s.row.seed -= offset;
        for (int32_t line = 0; line < down->out; line += most) {
            uint8_t *out = (uint8_t *)call->out + row * positions + line * across->out;
            s.lines = pg_least(most, down->out - line);
            if (!member || most < down->out) pg_fill_strip(&s, x, line * down->stride - down->pad, grids->x_zero);
            if (!is_wide && is_3_by_3) pg_slide_3_by_3(&s, out);
            else pg_slide(&s, is_wide ? &wide : NULL, out);
        }
        if (++member < c->group_outputs) continue;
        member = 0;
        x += down->size * across->size;
    }
}

#endif
