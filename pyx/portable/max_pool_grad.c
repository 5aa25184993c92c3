#include "windows.h"

/* (dy, winners). ints: a pg_pool, the bits of a winner */
static int pg_kernel_max_pool_grad(pg_call *call) {
    const pg_pool pool = pg_pool_of(call);
    const int32_t bits = call->ints[sizeof pool / sizeof *call->ints];
    const int wide = pg_begin_spreading(call, &pool);
    for (int32_t i = 0; i < call->operands[0].size; i++) {
        const pg_window w = pg_window_at(&pool, i);
        const int32_t tap = (int32_t)pg_read_field((const uint8_t *)call->operands[1].values, i, bits);
        pg_spread(call, wide, pg_under_tap(&pool, &w, tap), call->operands[0].values[i]);
    }
    pg_end_spreading(call, wide);
    return PG_OK;
}
