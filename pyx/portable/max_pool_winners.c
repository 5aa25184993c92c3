#include "windows.h"

/* (x): the number of each window's winning tap, packed. ints: a pg_pool, the bits of a number */
static int pg_kernel_max_pool_winners(pg_call *call) {
    const pg_pool pool = pg_pool_of(call);
    const int32_t bits = call->ints[sizeof pool / sizeof *call->ints];
    const int32_t windows = pool.channels * pool.height.out * pool.width.out;
    int32_t winners[8];
    for (int32_t first = 0; first < windows; first += 8) {
        const int32_t count = pg_least(8, windows - first);
        for (int32_t i = 0; i < count; i++) {
            const pg_window w = pg_window_at(&pool, first + i);
            winners[i] = pg_winner(&pool, &w, call->operands[0].values);
        }
        pg_write_fields(winners, count, bits, (uint8_t *)call->out + first / 8 * bits);
    }
    return PG_OK;
}
