#include "windows.h"

/* (x, weight[, bias]). ints: a pg_conv */
static int pg_kernel_conv_forward(pg_call *call) {
    const pg_conv c = pg_conv_of(call);
    const int32_t taps = c.height.kernel * c.width.kernel, in_size = c.height.size * c.width.size;
    float *out = call->out;
    pg_choose_product(call);
    for (int32_t r = 0, row = call->first; r < call->rows; r++, row++) {
        const float *x = call->operands[0].values + row / c.group_outputs * c.group_inputs * in_size;
        const float *weight = call->operands[1].values + r * c.group_inputs * taps;
        for (int32_t at = 0; at < c.height.out * c.width.out; at++) {
            const pg_reach down = pg_taps_inside(&c.height, at / c.width.out);
            const pg_reach across = pg_taps_inside(&c.width, at % c.width.out);
            pg_sum sum = {0.0f, 0};
            for (int32_t ky = 0; ky < down.count; ky++)
                for (int32_t kx = 0; kx < across.count; kx++) {
                    const int32_t line = down.start + ky * c.height.dilation;
                    pg_add_products(call, &sum, x + line * c.width.size + across.start + kx * c.width.dilation, in_size,
                                    weight + (down.first + ky) * c.width.kernel + across.first + kx, taps, c.group_inputs);
                }
            *out++ = pg_finish(call, call->operands[0].scale, sum, pg_optional(call, 2), row);
        }
    }
    return PG_OK;
}
