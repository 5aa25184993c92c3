/* What Softmax and cross-entropy share. */
#ifndef PACKGRAD_PROBABILITIES_H
#define PACKGRAD_PROBABILITIES_H

#include "kernel.h"

static inline float pg_largest_of(const float *x, int32_t count) {
    float largest = x[0];
    for (int32_t i = 1; i < count; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
}

static inline void pg_probabilities(const float *x, int32_t count, float *out) {
    const float largest = pg_largest_of(x, count);
    float total = 0.0f;
    for (int32_t i = 0; i < count; i++) total += out[i] = expf(x[i] - largest);
    for (int32_t i = 0; i < count; i++) out[i] /= total;
}

#endif
