#include "windows.h"

/* (dy, x). ints: a pg_conv */
static int pg_kernel_conv_weight_grad(pg_call *call) {
    const pg_conv c = pg_conv_of(call);
    const int32_t taps = c.height.kernel * c.width.kernel, in_size = c.height.size * c.width.size;
    pg_choose_product(call);
    for (int32_t r = 0; r < call->rows; r++) {
        const float *dy = call->operands[0].values + r * c.height.out * c.width.out;
        const float *x = call->operands[1].values + (call->first + r) / c.group_outputs * c.group_inputs * in_size;
        for (int32_t at = 0; at < c.group_inputs * taps; at++) {
            const pg_reach down = pg_windows_inside(&c.height, at % taps / c.width.kernel);
            const pg_reach across = pg_windows_inside(&c.width, at % c.width.kernel);
            pg_sum sum = {0.0f, 0};
            for (int32_t y = 0; y < down.count; y++)
                pg_add_products(call, &sum, dy + (down.first + y) * c.width.out + across.first, 1,
                                x + at / taps * in_size + (down.start + y * c.height.stride) * c.width.size + across.start,
                                c.width.stride, across.count);
            pg_give(call, r * c.group_inputs * taps + at, pg_finish(call, call->operands[0].scale, sum, NULL, 0));
        }
    }
    return PG_OK;
}
