/* Convolutions. A row is one output channel. */
#ifndef PACKGRAD_KERNELS_CONV_H
#define PACKGRAD_KERNELS_CONV_H

#include "windows.h"

typedef struct {
    pg_axis height, width;
    int32_t group_inputs, group_outputs;
} pg_conv;

/* (x, weight[, bias]) */
static inline int pg_conv_forward(pg_call *call, const pg_conv *c) {
    const int32_t taps = c->height.kernel * c->width.kernel, in_size = c->height.size * c->width.size;
    float *out = call->out;
    for (int32_t r = 0, row = call->first; r < call->rows; r++, row++) {
        const float *x = pg_view(call, 0, row / c->group_outputs * c->group_inputs * in_size);
        const float *weight = call->operands[1].values + r * c->group_inputs * taps;
        for (int32_t at = 0; at < c->height.out * c->width.out; at++) {
            const pg_reach down = pg_taps_inside(&c->height, at / c->width.out);
            const pg_reach across = pg_taps_inside(&c->width, at % c->width.out);
            pg_sum sum = {0.0f, 0};
            for (int32_t ky = 0; ky < down.count; ky++)
                for (int32_t kx = 0; kx < across.count; kx++) {
                    const int32_t line = down.start + ky * c->height.dilation;
                    pg_add_products(call, &sum, x + line * c->width.size + across.start + kx * c->width.dilation, in_size,
                                    weight + (down.first + ky) * c->width.kernel + across.first + kx, taps, c->group_inputs);
                }
            *out++ = pg_finish(call, call->operands[0].scale, sum, pg_optional(call, 2), row);
        }
    }
    return PG_OK;
}

/* The window whose tap `tap` lies on `position`, or -1. */
static inline int32_t pg_window_reaching(const pg_axis *axis, int32_t position, int32_t tap) {
    const int32_t origin = position + axis->pad - tap * axis->dilation;
    return origin < 0 || origin % axis->stride || origin / axis->stride >= axis->out ? -1 : origin / axis->stride;
}

/* (dy, weight[, bias]). Each block of the weight adds its share. Under `Peepholes` a block is some
 * whole groups of dy, weight and result. */
static inline int pg_conv_input_grad(pg_call *call, const pg_conv *c) {
    const int32_t taps = c->height.kernel * c->width.kernel, in_size = c->height.size * c->width.size;
    const int32_t out_size = c->height.out * c->width.out, first = call->peep ? 0 : call->first;
    const int32_t end = first + call->rows * (call->peep ? c->group_outputs : 1);
    const int32_t channels_before = call->peep ? call->first * c->group_inputs : 0;
    for (int32_t row = first, rows; row < end; row += rows) {
        const int32_t first_channel = row / c->group_outputs * c->group_inputs;
        const float *dy = call->operands[0].values + row * out_size;
        const float *weight = call->operands[1].values + (row - first) * c->group_inputs * taps;
        float *out = call->out + first_channel * in_size;
        rows = pg_least(end - row, c->group_outputs - row % c->group_outputs);
        for (int32_t at = 0; at < c->group_inputs * in_size; at++) {
            const int32_t channel = at / in_size, line = at % in_size / c->width.size, column = at % c->width.size;
            pg_sum sum = {0.0f, 0};
            if (row % c->group_outputs) sum = pg_resume(call, out, at);
            for (int32_t tap = 0; tap < taps; tap++) {
                const int32_t y = pg_window_reaching(&c->height, line, tap / c->width.kernel);
                const int32_t x = pg_window_reaching(&c->width, column, tap % c->width.kernel);
                if (y >= 0 && x >= 0)
                    pg_add_products(call, &sum, dy + y * c->width.out + x, out_size, weight + channel * taps + tap,
                                    c->group_inputs * taps, rows);
            }
            if ((row + rows) % c->group_outputs) pg_suspend(call, out, at, sum);
            else out[at] = pg_finish(call, call->operands[0].scale, sum, pg_optional(call, 2), channels_before + first_channel + channel);
        }
    }
    return PG_OK;
}

/* (dy, x) */
static inline int pg_conv_weight_grad(pg_call *call, const pg_conv *c) {
    const int32_t taps = c->height.kernel * c->width.kernel, in_size = c->height.size * c->width.size;
    for (int32_t r = 0; r < call->rows; r++) {
        const float *dy = call->operands[0].values + r * c->height.out * c->width.out;
        const float *x = pg_view(call, 1, (call->first + r) / c->group_outputs * c->group_inputs * in_size);
        for (int32_t at = 0; at < c->group_inputs * taps; at++) {
            const pg_reach down = pg_windows_inside(&c->height, at % taps / c->width.kernel);
            const pg_reach across = pg_windows_inside(&c->width, at % c->width.kernel);
            pg_sum sum = {0.0f, 0};
            for (int32_t y = 0; y < down.count; y++)
                pg_add_products(call, &sum, dy + (down.first + y) * c->width.out + across.first, 1,
                                x + at / taps * in_size + (down.start + y * c->height.stride) * c->width.size + across.start,
                                c->width.stride, across.count);
            pg_give(call, r * c->group_inputs * taps + at, pg_finish(call, call->operands[0].scale, sum, NULL, 0));
        }
    }
    return PG_OK;
}

#endif
