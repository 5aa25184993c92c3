#include "windows.h"

/* The window whose tap `tap` lies on `position`, or -1. */
static int32_t pg_window_reaching(const pg_axis *axis, int32_t position, int32_t tap) {
    const int32_t origin = position + axis->pad - tap * axis->dilation;
    return origin < 0 || origin % axis->stride || origin / axis->stride >= axis->out ? -1 : origin / axis->stride;
}

/* (dy, weight[, bias]). Each block of the weight adds its share. ints: a pg_conv */
static int pg_kernel_conv_input_grad(pg_call *call) {
    const pg_conv c = pg_conv_of(call);
    const int32_t taps = c.height.kernel * c.width.kernel, in_size = c.height.size * c.width.size;
    const int32_t out_size = c.height.out * c.width.out, end = call->first + call->rows;
    pg_choose_product(call);
    for (int32_t row = call->first, rows; row < end; row += rows) {
        const int32_t first_channel = row / c.group_outputs * c.group_inputs;
        const float *dy = call->operands[0].values + row * out_size;
        const float *weight = call->operands[1].values + (row - call->first) * c.group_inputs * taps;
        float *out = call->out + first_channel * in_size;
        rows = pg_least(end - row, c.group_outputs - row % c.group_outputs);
        for (int32_t at = 0; at < c.group_inputs * in_size; at++) {
            const int32_t channel = at / in_size, line = at % in_size / c.width.size, column = at % c.width.size;
            pg_sum sum = {0.0f, 0};
            if (row % c.group_outputs) sum = pg_resume(call, out, at);
            for (int32_t tap = 0; tap < taps; tap++) {
                const int32_t y = pg_window_reaching(&c.height, line, tap / c.width.kernel);
                const int32_t x = pg_window_reaching(&c.width, column, tap % c.width.kernel);
                if (y >= 0 && x >= 0)
                    pg_add_products(call, &sum, dy + y * c.width.out + x, out_size, weight + channel * taps + tap,
                                    c.group_inputs * taps, rows);
            }
            if ((row + rows) % c.group_outputs) pg_suspend(call, out, at, sum);
            else out[at] = pg_finish(call, call->operands[0].scale, sum, pg_optional(call, 2), first_channel + channel);
        }
    }
    return PG_OK;
}
