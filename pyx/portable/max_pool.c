#include "windows.h"

/* (x). ints: a pg_pool */
static int pg_kernel_max_pool(pg_call *call) {
    const pg_pool pool = pg_pool_of(call);
    const float *x = call->operands[0].values;
    for (int32_t i = 0; i < call->out_size; i++) {
        const pg_window w = pg_window_at(&pool, i);
        call->out[i] = x[pg_under_tap(&pool, &w, pg_winner(&pool, &w, x))];
    }
    return PG_OK;
}
