#include "windows.h"

/* (x). Codes are summed and the scale divided; adaptive windows round each mean. ints: a pg_pool */
static int pg_kernel_avg_pool(pg_call *call) {
    const pg_pool pool = pg_pool_of(call);
    for (int32_t i = 0; i < call->out_size; i++) {
        const pg_window w = pg_window_at(&pool, i);
        pg_sum sum = {0.0f, 0};
        for (int32_t row = 0; row < w.rows.count; row++)
            pg_add_values(call, &sum, call->operands[0].values + w.corner + row * w.row_step, w.taps.count);
        if (!call->integer) call->out[i] = sum.real / (float)w.divisor;
        else call->out[i] = pool.adaptive ? pg_rounded_share(sum.whole, w.divisor) : (float)sum.whole;
    }
    if (!pool.adaptive) call->scale /= (float)(pool.height.kernel * pool.width.kernel);
    return PG_OK;
}
