/* A sample is `blocks` blocks of `count` elements that are normalized together. `stats` holds each
 * block's mean and inverse deviation. */
#ifndef PACKGRAD_NORMS_H
#define PACKGRAD_NORMS_H

#include "sums.h"

typedef struct {
    int32_t blocks, count, inner, features;
} pg_norm;

static inline pg_norm pg_norm_of(const pg_call *call) {
    pg_norm norm;
    memcpy(&norm, call->ints, sizeof norm);
    return norm;
}

static inline int32_t pg_feature(const pg_norm *norm, int32_t element) {
    return element / norm->inner % norm->features;
}

static inline float pg_normalized(float x, const float *stats, int32_t block) {
    return (x - stats[2 * block]) * stats[2 * block + 1];
}

static inline float pg_weight_at(const pg_operand *weight, int32_t feature) {
    return weight ? weight->values[feature] : 1.0f;
}

/* Writes the mean and inverse deviation of `count` values, and returns their squared deviations. */
static inline float pg_measure_block(const pg_call *call, const pg_operand *x, int32_t first, int32_t count,
                                     float eps, float *stats) {
    const float *values = x->values + first;
    pg_sum total = {0.0f, 0};
    double squares = 0;
    pg_add_values(call, &total, values, count);
    const float mean = x->scale * (pg_total(call, total) / (float)count);
    for (int32_t i = 0; i < count; i++) squares += (values[i] * x->scale - mean) * (values[i] * x->scale - mean);
    stats[0] = mean;
    stats[1] = 1.0f / sqrtf((float)squares / (float)count + eps);
    return (float)squares;
}

/* BatchNorm's stats from operands 0 and 1, the running mean and variance. */
static inline void pg_take_running(const pg_call *call, float eps) {
    for (int32_t channel = 0; channel < call->operands[0].size; channel++) {
        call->out[2 * channel] = call->operands[0].values[channel];
        call->out[2 * channel + 1] = 1.0f / sqrtf(call->operands[1].values[channel] + eps);
    }
}

#endif
