#include "sums.h"

/* (x), summed over its first and last axes. ints: outer, channels, inner */
static int pg_kernel_channel_sums(pg_call *call) {
    const int32_t outer = call->ints[0], channels = call->ints[1], inner = call->ints[2];
    for (int32_t channel = 0; channel < channels; channel++) {
        pg_sum sum = {0.0f, 0};
        for (int32_t part = 0; part < outer; part++)
            pg_add_values(call, &sum, call->operands[0].values + (part * channels + channel) * inner, inner);
        pg_give(call, channel, pg_total(call, sum));
    }
    return PG_OK;
}
