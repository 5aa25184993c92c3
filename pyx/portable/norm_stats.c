#include "norms.h"

/* (x). ints: a pg_norm. reals: eps */
static int pg_kernel_norm_stats(pg_call *call) {
    const pg_norm norm = pg_norm_of(call);
    for (int32_t block = 0; block < norm.blocks; block++)
        pg_measure_block(call, &call->operands[0], block * norm.count, norm.count, (float)call->reals[0],
                         call->out + 2 * block);
    return PG_OK;
}
