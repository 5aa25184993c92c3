/* Softmax and its logarithm. */
#ifndef PACKGRAD_KERNELS_SOFTMAX_H
#define PACKGRAD_KERNELS_SOFTMAX_H

#include "../kernel.h"

/* Of x[0], x[stride] and so on, up to x[end]. */
static inline float pg_largest_of(const float *x, int32_t end, int32_t stride) {
    float largest = x[0];
    for (int32_t i = stride; i < end; i += stride) largest = x[i] > largest ? x[i] : largest;
    return largest;
}

static inline void pg_probabilities(const float *x, int32_t end, int32_t stride, float *out) {
    const float largest = pg_largest_of(x, end, stride);
    float total = 0.0f;
    for (int32_t i = 0; i < end; i += stride) total += out[i] = expf(x[i] - largest);
    for (int32_t i = 0; i < end; i += stride) out[i] /= total;
}

typedef struct {
    /* A row interleaves one distribution of `length` elements for each position of `width`. `height` is 1. */
    pg_axis height, width;
    int32_t length;
} pg_softmax;

/* Repeats a statement for the `first` element of each distribution. */
#define PG_EACH_DISTRIBUTION(first)                             \
    for (int32_t row = 0; row < call->rows * size; row += size) \
        for (int32_t first = row; first < row + stride; first++)

/* (x) */
static inline int pg_softmax_forward(pg_call *call, const pg_softmax *softmax) {
    const int32_t stride = softmax->width.size, size = softmax->length * stride;
    PG_EACH_DISTRIBUTION(first) pg_probabilities(call->operands[0].values + first, size, stride, call->out + first);
    return PG_OK;
}

/* (dy, y) */
static inline int pg_softmax_grad(pg_call *call, const pg_softmax *softmax) {
    const int32_t stride = softmax->width.size, size = softmax->length * stride;
    const float *dy = call->operands[0].values, *y = call->operands[1].values;
    PG_EACH_DISTRIBUTION(first) {
        float mean = 0.0f;
        for (int32_t i = first; i < row + size; i += stride) mean += dy[i] * y[i];
        for (int32_t i = first; i < row + size; i += stride) call->out[i] = y[i] * (dy[i] - mean);
    }
    return PG_OK;
}

/* (x) */
static inline int pg_log_softmax_forward(pg_call *call, const pg_softmax *softmax) {
    const int32_t stride = softmax->width.size, size = softmax->length * stride;
    const float *x = call->operands[0].values;
    PG_EACH_DISTRIBUTION(first) {
        const float largest = pg_largest_of(x + first, size, stride);
        float total = 0.0f;
        for (int32_t i = first; i < row + size; i += stride) total += expf(x[i] - largest);
        const float log_total = logf(total);
        for (int32_t i = first; i < row + size; i += stride) call->out[i] = x[i] - largest - log_total;
    }
    return PG_OK;
}

/* (dy, y) */
static inline int pg_log_softmax_grad(pg_call *call, const pg_softmax *softmax) {
    const int32_t stride = softmax->width.size, size = softmax->length * stride;
    const float *dy = call->operands[0].values, *y = call->operands[1].values;
    PG_EACH_DISTRIBUTION(first) {
        float total = 0.0f;
        for (int32_t i = first; i < row + size; i += stride) total += dy[i];
        for (int32_t i = first; i < row + size; i += stride) call->out[i] = dy[i] - expf(y[i]) * total;
    }
    return PG_OK;
}

#endif
