#include "norms.h"

/* (dy, stats[, weight]). ints: channels, length */
static int pg_kernel_running_input_grad(pg_call *call) {
    const int32_t channels = call->ints[0], length = call->ints[1];
    for (int32_t channel = 0; channel < channels; channel++) {
        const float factor = call->operands[1].values[2 * channel + 1] * pg_weight_at(pg_optional(call, 2), channel);
        for (int32_t i = channel * length; i < (channel + 1) * length; i++) call->out[i] = call->operands[0].values[i] * factor;
    }
    return PG_OK;
}
