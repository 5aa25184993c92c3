/* BatchNorm's statistics and input gradients. A block of norm.h is one channel here. */
#ifndef PACKGRAD_KERNELS_BATCH_NORM_H
#define PACKGRAD_KERNELS_BATCH_NORM_H

#include "norm.h"

typedef struct {
    int32_t channels, length;
    int32_t of_variance; /* which running statistic an update gives */
    int32_t wide;        /* a variance that overflows a float is measured again, and is no error */
    int32_t normalized;  /* as in pg_norm */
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

/* One channel's statistics in double, for samples that lie `stride` apart. 0 if x is not finite. */
static inline int pg_measure_widely(const pg_call *call, int32_t first, int32_t length, int32_t samples, size_t stride, float *stats) {
    const double count = (double)samples * length;
    double mean = 0, squares = 0;
    for (int32_t sample = 0; sample < samples; sample++)
        for (int32_t i = first; i < first + length; i++) mean += (double)pg_view(call, 2, i)[(size_t)sample * stride] / count;
    for (int32_t sample = 0; sample < samples; sample++)
        for (int32_t i = first; i < first + length; i++) {
            const double deviation = (double)pg_view(call, 2, i)[(size_t)sample * stride] - mean;
            squares += deviation * deviation;
        }
    stats[0] = (float)mean;
    stats[1] = (float)(1 / sqrt(squares / count));
    return pg_is_finite(stats[0]) && pg_is_finite(stats[1]);
}

/* The same for a channel that lies whole at `x`. */
static inline int pg_measure_samples(const float *x, int32_t length, int32_t samples, size_t stride, float *stats) {
    const pg_call call = {.operands[2].values = x};
    return pg_measure_widely(&call, 0, length, samples, stride, stats);
}

/* (running mean, running variance, x), over one sample. */
static inline int pg_batch_stats(pg_call *call, const pg_batch_norm *norm) {
    const int32_t channels = norm->channels, length = norm->length;
    if (length == 1) return pg_running_stats(call, norm); /* one value has no spread */
    for (int32_t channel = 0; channel < channels; channel++) {
        float *stats = call->out + 2 * channel;
        if (pg_is_finite(pg_measure_block(call, 2, channel * length, length, norm->eps, stats))) continue;
        if (!norm->wide || !pg_measure_widely(call, channel * length, length, 1, 0, stats)) return PG_NON_FINITE;
    }
    return PG_OK;
}

/* How many running deviations from the running mean make a channel an outlier. The reading behind
 * one outlier reaches other channels more weakly, so beside one the bar is lower. */
#define PG_OUTLIER_DISTANCE 10.0f
#define PG_SUSPECT_DISTANCE 1.5f

static inline float pg_running_deviation(const pg_call *call, const pg_batch_norm *norm, int32_t channel) {
    return sqrtf(call->operands[1].values[channel] + norm->eps);
}

/* The root mean square of a channel's distance from its running mean, in running deviations. */
static inline float pg_distance(const pg_call *call, const pg_batch_norm *norm, int32_t channel) {
    const float *stats = call->operands[2].values + 2 * channel;
    return hypotf(stats[0] - call->operands[0].values[channel], 1.0f / stats[1]) / pg_running_deviation(call, norm, channel);
}

/* (running mean, running variance, stats). An outlier counts as the running mean with twice the
 * running variance: one does little harm, and a lasting change widens the variance until it fits. */
static inline int pg_tempered_stats(pg_call *call, const pg_batch_norm *norm) {
    float bar = PG_OUTLIER_DISTANCE;
    for (int32_t channel = 0; channel < norm->channels; channel++)
        if (pg_distance(call, norm, channel) > PG_OUTLIER_DISTANCE) bar = PG_SUSPECT_DISTANCE;
    for (int32_t channel = 0; channel < norm->channels; channel++) {
        const float *stats = call->operands[2].values + 2 * channel;
        const int usual = pg_distance(call, norm, channel) <= bar;
        call->out[2 * channel] = usual ? stats[0] : call->operands[0].values[channel];
        call->out[2 * channel + 1] = usual ? stats[1] : sqrtf(0.5f) / pg_running_deviation(call, norm, channel);
    }
    return PG_OK;
}

/* (running, stats) */
static inline int pg_running_update(pg_call *call, const pg_batch_norm *norm) {
    const double count = (double)call->clock->samples * norm->length;
    const float *running = call->operands[0].values;
    for (int32_t channel = 0; channel < norm->channels; channel++) {
        double value = (double)call->operands[1].values[2 * channel + norm->of_variance];
        if (count == 1) value = (double)running[channel];
        else if (norm->of_variance) value = fmax(1 / (value * value) - (double)norm->eps, 0) * count / (count - 1);
        call->out[channel] = (float)((double)running[channel] + (double)norm->momentum * (value - (double)running[channel]));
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

/* (dy, x, stats, sums of dy, sums of dy * n[, weight]) */
static inline int pg_batch_input_grad(pg_call *call, const pg_batch_norm *norm) {
    const int32_t first = pg_first_asked(call), end = first + pg_count_asked(call);
    const float *stats = call->operands[2].values;
    for (int32_t channel = first / norm->length, at = first; at < end; channel++) {
        const float weight = pg_weight_at(call, 5, channel), share = 1.0f / (float)norm->length;
        const float mean_g = weight * call->operands[3].values[channel] * share;
        const float mean_gn = weight * call->operands[4].values[channel] * share;
        for (const int32_t stop = pg_least((channel + 1) * norm->length, end); at < stop; at++) {
            const float n = pg_recalled(pg_at(call, 1, at), stats, channel, norm->normalized);
            call->out[at - first] = stats[2 * channel + 1] * ((pg_at(call, 0, at) * weight - mean_g) - n * mean_gn);
        }
    }
    return PG_OK;
}

#endif
