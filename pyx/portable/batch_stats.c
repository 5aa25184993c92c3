#include "norms.h"

/* (running mean, running variance, x), over one sample. ints: channels, length. reals: eps */
static int pg_kernel_batch_stats(pg_call *call) {
    const int32_t channels = call->ints[0], length = call->ints[1];
    for (int32_t channel = 0; channel < channels; channel++)
        if (!pg_is_finite(pg_measure_block(call, &call->operands[2], channel * length, length, (float)call->reals[0],
                                           call->out + 2 * channel)))
            return PG_NON_FINITE;
    return PG_OK;
}
