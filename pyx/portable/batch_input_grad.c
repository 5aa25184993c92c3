#include "norms.h"

/* (dy, x, stats, sums of dy, sums of dy * n[, weight]). ints: channels, length */
static int pg_kernel_batch_input_grad(pg_call *call) {
    const int32_t channels = call->ints[0], length = call->ints[1];
    const float *dy = call->operands[0].values, *x = call->operands[1].values, *stats = call->operands[2].values;
    for (int32_t channel = 0; channel < channels; channel++) {
        const float weight = pg_weight_at(pg_optional(call, 5), channel), share = 1.0f / (float)length;
        const float mean_g = weight * call->operands[3].values[channel] * share;
        const float mean_gn = weight * call->operands[4].values[channel] * share;
        for (int32_t i = channel * length; i < (channel + 1) * length; i++)
            call->out[i] = stats[2 * channel + 1] * ((dy[i] * weight - mean_g) - pg_normalized(x[i], stats, channel) * mean_gn);
    }
    return PG_OK;
}
