/* BatchNorm's statistics and input gradients. A block of norm.h is one channel here. */
#ifndef PACKGRAD_KERNELS_BATCH_NORM_H
#define PACKGRAD_KERNELS_BATCH_NORM_H

#include "norm.h"

typedef struct {
    int32_t channels, length;
    int32_t of_variance; /* which running statistic an update gives */
    float eps, momentum;
} pg_batch_norm;

/* (running mean, running variance) */
static inline int pg_running_stats(pg_call *call, const pg_batch_norm *norm) {
    for (int32_t channel = 0; channel < norm->channels; channel++) {
        call->out[2 * channel] = call->operands[0].values[channel];
        call->out[2 * channel + 1] = 1.0f / sqrtf(call->operands[1].values[channel] + norm->eps);
    }
    return PG_OK;
}

/* (running mean, running variance, x), over one sample. */
static inline int pg_batch_stats(pg_call *call, const pg_batch_norm *norm) {
    const int32_t channels = norm->channels, length = norm->length;
    if (length == 1) return pg_running_stats(call, norm); /* one value has no spread */
    for (int32_t channel = 0; channel < channels; channel++)
        if (!pg_is_finite(pg_measure_block(call, &call->operands[2], channel * length, length, norm->eps,
                                           call->out + 2 * channel)))
            return PG_NON_FINITE;
    return PG_OK;
}

/* (running, stats) */
static inline int pg_running_update(pg_call *call, const pg_batch_norm *norm) {
    const double count = (double)call->clock->samples * norm->length;
    const float *running = call->operands[0].values;
    for (int32_t channel = 0; channel < norm->channels; channel++) {
        double value = call->operands[1].values[2 * channel + norm->of_variance];
        if (count == 1) value = running[channel];
        else if (norm->of_variance) value = fmax(1 / (value * value) - norm->eps, 0) * count / (count - 1);
        call->out[channel] = (float)(running[channel] + norm->momentum * (value - running[channel]));
    }
    return PG_OK;
}

/* (dy, stats[, weight]) */
static inline int pg_running_input_grad(pg_call *call, const pg_batch_norm *norm) {
    const int32_t channels = norm->channels, length = norm->length;
    for (int32_t channel = 0; channel < channels; channel++) {
        const float factor = call->operands[1].values[2 * channel + 1] * pg_weight_at(pg_optional(call, 2), channel);
        for (int32_t i = channel * length; i < (channel + 1) * length; i++) call->out[i] = call->operands[0].values[i] * factor;
    }
    return PG_OK;
}

/* (dy, x, stats, sums of dy, sums of dy * n[, weight]) */
static inline int pg_batch_input_grad(pg_call *call, const pg_batch_norm *norm) {
    const int32_t channels = norm->channels, length = norm->length;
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

#endif
