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

/* An element of operand `index`, or 1 if there are no more operands than `index`. */
static inline float pg_weight_at(const pg_call *call, int index, int32_t feature) {
    return index < call->operand_count ? pg_at(call, index, feature) : 1.0f;
}

/* How many elements from `at` on, short of `end`, share its block and its feature. */
static inline int32_t pg_count_sharing(const pg_norm *norm, int32_t at, int32_t end) {
    return pg_least(pg_least(norm->inner - at % norm->inner, norm->count - at % norm->count), end - at);
}

/* Writes the mean and inverse deviation of `count` values, and returns their squared deviations. */
static inline float pg_measure_block(const pg_call *call, int index, int32_t first, int32_t count, float eps,
                                     float *stats) {
    const float scale = call->operands[index].scale;
    pg_sum total = {0.0f, 0};
    double squares = 0;
    pg_add_elements(call, &total, index, first, count);
    const float mean = scale * (pg_total(call, total) / (float)count);
    for (int32_t i = first; i < first + count; i++) {
        const float deviation = pg_at(call, index, i) * scale - mean;
        squares += (double)(deviation * deviation);
    }
    stats[0] = mean;
    stats[1] = 1.0f / sqrtf((float)squares / (float)count + eps);
    return (float)squares;
}

/* (x) */
static inline int pg_norm_stats(pg_call *call, const pg_norm *norm) {
    for (int32_t block = 0; block < norm->blocks; block++)
        pg_measure_block(call, 0, block * norm->count, norm->count, norm->eps, call->out + 2 * block);
    return PG_OK;
}

/* (x[, weight[, bias]], stats) */
static inline int pg_norm_forward(pg_call *call, const pg_norm *norm) {
    const pg_operand *x = &call->operands[0];
    const pg_operand *weight = call->operand_count > 2 ? &call->operands[1] : NULL;
    const pg_operand *bias = call->operand_count > 3 ? &call->operands[2] : NULL;
    const float *stats = call->operands[call->operand_count - 1].values;
    float *n = call->out;
    if (!call->integer) {
        for (int32_t at = pg_first_asked(call), end = at + pg_count_asked(call), some; at < end;
             at += some, n += some) {
            const int32_t feature = pg_feature(norm, at), block = at / norm->count;
            const float gain = weight ? pg_at(call, 1, feature) : 1.0f, shift = bias ? pg_at(call, 2, feature) : 0.0f;
            const float mean = stats[2 * block], inverse = stats[2 * block + 1], *values = pg_view(call, 0, at);
            some = norm->inner == 1 ? 1 : pg_in_view(call, 0, at, 1, pg_count_sharing(norm, at, end));
            PG_FOR_EACH(i, some, n[i] = gain * ((values[i] - mean) * inverse) + shift);
        }
        return PG_OK;
    }

    int varies = 0;
    for (int32_t i = 1; i < x->size; i++) varies |= x->values[i] != x->values[0];
    for (int32_t block = 0, i = 0; block < norm->blocks; block++)
        for (const int32_t end = i + norm->count; i < end; i++)
            n[i] = pg_normalized(x->values[i] * x->scale, stats, block);

    /* n becomes 12-bit codes, which then meet the weight and bias as in a Linear. */
    const float largest = pg_magnitude(n, x->size);
    if (!pg_is_finite(largest)) return PG_NON_FINITE;
    const float gain = varies && largest > 0 && pg_is_finite(2047.0f / largest) ? 2047.0f / largest : 0.0f;
    const float scale = gain > 0 ? 1.0f / gain : 1.0f;
    pg_choose_result(call, scale, gain == 0, bias);
    for (int32_t i = 0; i < x->size; i++) {
        const int32_t feature = pg_feature(norm, i);
        const pg_sum product = {0.0f,
                                pg_round_half_away(n[i] * gain) * (weight ? (int32_t)weight->values[feature] : 1)};
        call->out[i] = pg_finish(call, scale, product, bias, feature);
    }
    return PG_OK;
}

/* (x, stats). A row is one element. */
static inline int pg_normalize(pg_call *call, const pg_norm *norm) {
    const float *x = call->operands[0].values, *stats = call->operands[1].values;
    const int32_t first = call->first, rows = call->rows;
    float *out = call->out;
    for (int32_t block = first / norm->count, i = 0; i < rows; block++) {
        const float mean = stats[2 * block], inverse = stats[2 * block + 1];
        for (const int32_t end = pg_least((block + 1) * norm->count - first, rows); i < end; i++)
            out[i] = (x[i] - mean) * inverse;
    }
    return PG_OK;
}

/* (n). A row is one block. */
static inline int pg_block_sums(pg_call *call, const pg_norm *norm) {
    for (int32_t block = 0; block < call->rows; block++) {
        pg_sum sum = {0.0f, 0};
        pg_add_elements(call, &sum, 0, (pg_first_asked(call) + block) * norm->count, norm->count);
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
    const int32_t count = pg_count_asked(call), inner = norm->inner;
    if (!call->add) memset(call->out, 0, (size_t)count * sizeof *call->out);
    for (int32_t first = pg_first_asked(call) * inner; first < call->operands[0].size; first += norm->features * inner)
        for (int32_t i = 0, at = first; i < count; i++)
            for (int32_t end = at + inner, some; at < end; at += some) {
                const float *stats = call->operands[2].values + 2 * (at / norm->count);
                const float *dy = pg_view(call, 0, at), *x = pg_view(call, 1, at);
                const float mean = stats[0], inverse = norm->normalized ? 1.0f : stats[1];
                float sum = call->out[i];
                some = inner == 1
                           ? 1
                           : pg_in_view(call, 0, at, 1, pg_in_view(call, 1, at, 1, pg_count_sharing(norm, at, end)));
                PG_FOR_EACH(k, some, sum += dy[k] * ((x[k] - mean) * inverse));
                call->out[i] = sum;
            }
    return PG_OK;
}

/* (dy, x, stats[, weight]) */
static inline int pg_norm_input_grad(pg_call *call, const pg_norm *norm) {
    const float *stats = call->operands[2].values;
    float own[2] = {0.0f, 0.0f}, *means = call->peep ? call->work : own; /* of g, and of g * n */
    for (int32_t i = 0, at = pg_first_asked(call); i < pg_count_asked(call); i++, at++) {
        const int32_t block = at / norm->count;
        if (at == block * norm->count) {
            float sum_g = 0.0f, sum_gn = 0.0f;
            for (int32_t other = at; other < at + norm->count; other++) {
                const float g = pg_at(call, 0, other) * pg_weight_at(call, 3, pg_feature(norm, other));
                sum_g += g;
                sum_gn += g * pg_recalled(pg_at(call, 1, other), stats, block, norm->normalized);
            }
            means[0] = sum_g / (float)norm->count;
            means[1] = sum_gn / (float)norm->count;
        }
        const float g = pg_at(call, 0, at) * pg_weight_at(call, 3, pg_feature(norm, at));
        call->out[i] = stats[2 * block + 1] *
                       ((g - means[0]) - pg_recalled(pg_at(call, 1, at), stats, block, norm->normalized) * means[1]);
    }
    return PG_OK;
}

#endif
