/* Softmax and the losses. */
#ifndef PACKGRAD_KERNELS_SOFTMAX_H
#define PACKGRAD_KERNELS_SOFTMAX_H

#include "sums.h"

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

typedef struct {
    int32_t length; /* of a row */
} pg_softmax;

/* (x) */
static inline int pg_softmax_forward(pg_call *call, const pg_softmax *softmax) {
    const int32_t length = softmax->length;
    for (int32_t row = 0; row < call->rows; row++)
        pg_probabilities(call->operands[0].values + row * length, length, call->out + row * length);
    return PG_OK;
}

/* (dy, y) */
static inline int pg_softmax_grad(pg_call *call, const pg_softmax *softmax) {
    const int32_t length = softmax->length;
    const float *dy = call->operands[0].values, *y = call->operands[1].values;
    for (int32_t first = 0; first < call->rows * length; first += length) {
        pg_sum sum = {0.0f, 0};
        pg_add_products(call, &sum, dy + first, 1, y + first, 1, length);
        for (int32_t i = first; i < first + length; i++) call->out[i] = y[i] * (dy[i] - sum.real);
    }
    return PG_OK;
}

/* (logits, target[, probabilities]). A probability too small to trust gives way to the logits. */
static inline int pg_cross_entropy(pg_call *call) {
    const int32_t classes = call->operands[0].size;
    const float *logits = call->operands[0].values, *target = call->operands[1].values;
    const pg_operand *y = pg_optional(call, 2);
    const float largest = pg_largest_of(logits, classes);
    float total = 0.0f, loss = 0.0f;
    for (int32_t i = 0; i < classes; i++) total += expf(logits[i] - largest);
    const float log_total = logf(total);
    for (int32_t i = 0; i < classes; i++) {
        const int trusted = y && target[i] != 0 && y->values[i] >= 1e-7f;
        const float surprise = trusted ? -logf(y->values[i]) : -(logits[i] - largest - log_total);
        /* A branch on the label alone would be mispredicted. */
        if (surprise <= PG_LARGEST || target[i] != 0) loss += target[i] * surprise;
    }
    *call->out = loss;
    return pg_is_finite(loss) ? PG_OK : PG_NON_FINITE;
}

/* (logits, target) */
static inline int pg_cross_entropy_grad(pg_call *call) {
    pg_probabilities(call->operands[0].values, call->out_size, call->out);
    for (int32_t i = 0; i < call->out_size; i++) call->out[i] -= call->operands[1].values[i];
    return PG_OK;
}

/* (y, target): the mean squared error. */
static inline int pg_squared_error(pg_call *call) {
    const float *y = call->operands[0].values, *target = call->operands[1].values;
    double total = 0;
    for (int32_t i = 0; i < call->operands[0].size; i++)
        total += (double)((y[i] - target[i]) * (y[i] - target[i]));
    *call->out = (float)(total / call->operands[0].size);
    return pg_is_finite(*call->out) ? PG_OK : PG_NON_FINITE;
}

typedef struct {
    float factor;
} pg_scaling;

/* (y, target) */
static inline int pg_difference(pg_call *call, const pg_scaling *scaling) {
    const float *y = call->operands[0].values, *target = call->operands[1].values, factor = scaling->factor;
    float *out = call->out;
    for (int32_t i = 0, count = call->rows; i < count; i++) out[i] = factor * (y[i] - target[i]);
    return PG_OK;
}

#endif
