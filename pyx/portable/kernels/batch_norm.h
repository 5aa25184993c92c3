/* BatchNorm on its running statistics, which is all that one sample allows.
 * A block of norm.h is one channel here. */
#ifndef PACKGRAD_KERNELS_BATCH_NORM_H
#define PACKGRAD_KERNELS_BATCH_NORM_H

#include "norm.h"

typedef struct {
    int32_t channels, length;
    float eps;
} pg_batch_norm;

/* (running mean, running variance) */
static inline int pg_running_stats(pg_call *call, const pg_batch_norm *norm) {
    for (int32_t channel = 0; channel < norm->channels; channel++) {
        call->out[2 * channel] = call->operands[0].values[channel];
        call->out[2 * channel + 1] = 1.0f / sqrtf(call->operands[1].values[channel] + norm->eps);
    }
    return PG_OK;
}

/* (dy, stats[, weight]) */
static inline int pg_running_input_grad(pg_call *call, const pg_batch_norm *norm) {
    const int32_t first = pg_first_asked(call), end = first + pg_count_asked(call);
    for (int32_t channel = first / norm->length, at = first; at < end; channel++) {
        const float factor = call->operands[1].values[2 * channel + 1] * pg_weight_at(call, 2, channel);
        for (int32_t stop = pg_least((channel + 1) * norm->length, end), some; at < stop; at += some) {
            const float *dy = pg_view(call, 0, at);
            float *out = call->out + (at - first);
            some = pg_in_view(call, 0, at, 1, stop - at);
            PG_FOR_EACH(i, some, out[i] = dy[i] * factor);
        }
    }
    return PG_OK;
}

#endif
