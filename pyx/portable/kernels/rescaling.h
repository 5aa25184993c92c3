/* What the int8 kernels share: the way from an exact sum to a code on a fixed grid.
 *
 * A wire's code is a byte from 0 to 255, which is TensorFlow Lite's plus 128. */
#ifndef PACKGRAD_KERNELS_RESCALING_H
#define PACKGRAD_KERNELS_RESCALING_H

#include "../kernel.h"

/* A positive real: mantissa * 2^(exponent - 31), with a mantissa below 2^31. */
typedef struct {
    int32_t mantissa, exponent;
} pg_ratio;

/* The grids around a sum of products, whose operands are (x, weight[, bias]). */
typedef struct {
    float x_scale, y_scale;
    int32_t x_zero, y_zero; /* the codes that stand for 0 */
    int32_t per_row;        /* whether each row of the weight has a scale of its own */
} pg_grids;

static inline const uint8_t *pg_bytes(const pg_call *call, int index) {
    return (const uint8_t *)call->operands[index].values;
}

static inline uint8_t pg_clamped(int32_t code, int32_t lowest, int32_t highest) {
    return (uint8_t)(code < lowest ? lowest : pg_least(code, highest));
}

/* sum * ratio, rounded twice as TensorFlow Lite does. A result beyond 2^30 stops there. */
static inline int32_t pg_rescale(int64_t sum, pg_ratio ratio) {
    const int64_t most = INT64_C(1) << 30, low_bits = 2 * most - 1;
    const int right = ratio.exponent < 0 ? pg_least(-ratio.exponent, 63) : 0;
    if (ratio.exponent > 0)
        sum = (sum < -most ? -most : sum > most ? most : sum) * (INT64_C(1) << pg_least(ratio.exponent, 30));
    const int64_t low = sum & low_bits, high = (sum - low) / (low_bits + 1);
    const int64_t product = high * ratio.mantissa + ((low * ratio.mantissa + most) >> 31);
    const uint64_t size = ((uint64_t)(product < 0 ? -product : product) + (UINT64_C(1) << right >> 1)) >> right;
    const int32_t bounded = (int32_t)(size < (uint64_t)most ? size : (uint64_t)most);
    return product < 0 ? -bounded : bounded;
}

static inline float pg_weight_scale(const pg_call *call, const pg_grids *grids, int32_t row) {
    return call->operands[1].scales[grids->per_row ? row : 0];
}

static inline pg_ratio pg_ratio_of_row(const pg_call *call, const pg_grids *grids, int32_t row) {
    int exponent;
    const double real = (double)grids->x_scale * (double)pg_weight_scale(call, grids, row) / (double)grids->y_scale;
    const int64_t mantissa = (int64_t)(frexp(real, &exponent) * 0x1p31 + 0.5);
    const int carries = (int)(mantissa >> 31);
    const pg_ratio ratio = {(int32_t)(mantissa >> carries), exponent + carries};
    return ratio;
}

/* A row's bias, as a code at the scale of its products. It comes as floats, or as 32-bit codes with
 * a scale each. Training moves both that scale and the weight's, so they need not agree. */
static inline int64_t pg_seed_of_row(const pg_call *call, const pg_grids *grids, int32_t row) {
    const pg_operand *bias = pg_optional(call, 2);
    const float product = grids->x_scale * pg_weight_scale(call, grids, row);
    const float unit = product > PG_LEAST_NORMAL ? product : PG_LEAST_NORMAL;
    if (!bias) return 0;
    int32_t code;
    memcpy(&code, bias->values + row, sizeof code);
    if (bias->scales && bias->scales[row] == unit) return code;
    const float seed = (bias->scales ? (float)code * bias->scales[row] : bias->values[row]) / unit;
    if (fabsf(seed) < 0x1p30f) return pg_round_half_away(seed);
    return (int64_t)(seed < -0x1p61f ? -0x1p61f : seed < 0x1p61f ? seed : 0x1p61f);
}

#endif
