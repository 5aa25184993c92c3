/* A sample is `blocks` blocks of `count` elements that are normalized together. `stats` holds each
 * block's mean and inverse deviation. n is the normalized input. */
#ifndef PACKGRAD_KERNELS_NORM_H
#define PACKGRAD_KERNELS_NORM_H

#include "sums.h"

typedef struct {
    int32_t blocks, count, inner, features;
    int32_t normalized; /* backward gets n for x, and the mean in `stats` is that of n */
    int32_t pooled;     /* a block spans the micro-batch */
    float eps;
} pg_norm;

static inline int32_t pg_feature(const pg_norm *norm, int32_t element) {
    return element / norm->inner % norm->features;
}

static inline float pg_normalized(float x, const float *stats, int32_t block) {
    return (x - stats[2 * block]) * stats[2 * block + 1];
}

/* n, from what backward kept. */
static inline float pg_recalled(float x, const float *stats, int32_t block, int32_t normalized) {
    return normalized ? x - stats[2 * block] : pg_normalized(x, stats, block);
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

/* (x) */
static inline int pg_norm_stats(pg_call *call, const pg_norm *norm) {
    for (int32_t block = 0; block < norm->blocks; block++)
        pg_measure_block(call, &call->operands[0], block * norm->count, norm->count, norm->eps, call->out + 2 * block);
    return PG_OK;
}

/* (x[, weight[, bias]], stats) */
static inline int pg_norm_forward(pg_call *call, const pg_norm *norm) {
    const pg_operand *x = &call->operands[0];
    const pg_operand *weight = call->operand_count > 2 ? &call->operands[1] : NULL;
    const pg_operand *bias = call->operand_count > 3 ? &call->operands[2] : NULL;
    const float *stats = call->operands[call->operand_count - 1].values;
    float *n = call->out;
    int varies = 0;
    for (int32_t i = 1; i < x->size; i++) varies |= x->values[i] != x->values[0];
    for (int32_t block = 0, i = 0; block < norm->blocks; block++)
        for (const int32_t end = i + norm->count; i < end; i++) n[i] = pg_normalized(x->values[i] * x->scale, stats, block);
    if (!call->integer) {
        for (int32_t i = 0; i < x->size; i++) {
            const int32_t feature = pg_feature(norm, i);
            n[i] = pg_weight_at(weight, feature) * n[i] + (bias ? bias->values[feature] : 0.0f);
        }
        return PG_OK;
    }

    /* n becomes 12-bit codes, which then meet the weight and bias as in a Linear. */
    const float largest = pg_magnitude(n, x->size);
    if (!pg_is_finite(largest)) return PG_NON_FINITE;
    const float gain = varies && largest > 0 && pg_is_finite(2047.0f / largest) ? 2047.0f / largest : 0.0f;
    const float scale = gain > 0 ? 1.0f / gain : 1.0f;
    pg_choose_result(call, scale, gain == 0, bias);
    for (int32_t i = 0; i < x->size; i++) {
        const int32_t feature = pg_feature(norm, i);
        const pg_sum product = {0.0f, pg_round_half_away(n[i] * gain) * (int32_t)pg_weight_at(weight, feature)};
        call->out[i] = pg_finish(call, scale, product, bias, feature);
    }
    return PG_OK;
}

/* (x, stats). A row is one element. */
static inline int pg_normalize(pg_call *call, const pg_norm *norm) {
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = pg_normalized(call->operands[0].values[i], call->operands[1].values, (call->first + i) / norm->count);
    return PG_OK;
}

/* (n). A row is one block. */
static inline int pg_block_sums(pg_call *call, const pg_norm *norm) {
    for (int32_t block = 0; block < call->rows; block++) {
        pg_sum sum = {0.0f, 0};
        pg_add_values(call, &sum, call->operands[0].values + block * norm->count, norm->count);
        pg_give(call, block, sum.real);
    }
    return PG_OK;
}

/* (stats[, sums of n]) */
static inline int pg_norm_recentre(pg_call *call, const pg_norm *norm) {
    const pg_operand *sums = pg_optional(call, 1);
    const float count = (float)norm->count * (float)(norm->pooled ? call->clock->samples : 1);
    for (int32_t block = 0; block < norm->blocks; block++) {
        call->out[2 * block] = sums && count > 1 ? sums->values[block] / count : 0.0f;
        call->out[2 * block + 1] = call->operands[0].values[2 * block + 1];
    }
    return PG_OK;
}

/* (dy, x, stats) */
static inline int pg_norm_weight_grad(pg_call *call, const pg_norm *norm) {
    const float *dy = call->operands[0].values, *x = call->operands[1].values;
    if (!call->add) memset(call->out, 0, (size_t)call->out_size * sizeof *call->out);
    for (int32_t i = 0; i < call->operands[0].size; i++)
        call->out[pg_feature(norm, i)] += dy[i] * pg_recalled(x[i], call->operands[2].values, i / norm->count, norm->normalized);
    return PG_OK;
}

/* (dy, x, stats[, weight]) */
static inline int pg_norm_input_grad(pg_call *call, const pg_norm *norm) {
    const float *dy = call->operands[0].values, *x = call->operands[1].values, *stats = call->operands[2].values;
    const pg_operand *weight = pg_optional(call, 3);
    for (int32_t block = 0; block < norm->blocks; block++) {
        const int32_t first = block * norm->count, end = first + norm->count;
        float mean_g = 0.0f, mean_gn = 0.0f;
        for (int32_t i = first; i < end; i++) {
            const float g = dy[i] * pg_weight_at(weight, pg_feature(norm, i));
            mean_g += g;
            mean_gn += g * pg_recalled(x[i], stats, block, norm->normalized);
        }
        mean_g /= (float)norm->count;
        mean_gn /= (float)norm->count;
        for (int32_t i = first; i < end; i++) {
            const float g = dy[i] * pg_weight_at(weight, pg_feature(norm, i));
            call->out[i] = stats[2 * block + 1] * ((g - mean_g) - pg_recalled(x[i], stats, block, norm->normalized) * mean_gn);
        }
    }
    return PG_OK;
}

#endif
