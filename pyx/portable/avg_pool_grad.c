#include "windows.h"

/* (dy). ints: a pg_pool, whether adaptive windows are short enough to round their shares */
static int pg_kernel_avg_pool_grad(pg_call *call) {
    const pg_pool pool = pg_pool_of(call);
    call->gives_codes = call->integer && (call->ints[sizeof pool / sizeof *call->ints] || !pool.adaptive);
    const int wide = pg_begin_spreading(call, &pool);
    for (int32_t i = 0; i < call->operands[0].size; i++) {
        const pg_window w = pg_window_at(&pool, i);
        float share = call->operands[0].values[i];
        if (!call->gives_codes) share = share * call->scale / (float)w.divisor;
        else if (pool.adaptive) share = pg_rounded_share((int32_t)share, w.divisor);
        for (int32_t row = 0; row < w.rows.count; row++)
            for (int32_t tap = 0; tap < w.taps.count; tap++) pg_spread(call, wide, w.corner + row * w.row_step + tap, share);
    }
    pg_end_spreading(call, wide);
    if (!pool.adaptive) call->scale /= (float)(pool.height.kernel * pool.width.kernel);
    return PG_OK;
}
