/* What the int8 kernels share: the way from an exact sum to a code on a fixed grid.
 *
 * A wire's code is a byte from 0 to 255, which is TensorFlow Lite's plus 128. */
#ifndef PACKGRAD_KERNELS_RESCALING_H
#define PACKGRAD_KERNELS_RESCALING_H

#include "../kernel.h"
#include "../processor.h"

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

/* A float's size is its digits, from 2^23 to below 2^24 unless it is 0, times 2^*power. */
PG_INLINE uint32_t pg_digits_of(float value, int32_t *power) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    *power = (int32_t)(bits >> 23 & 255) - 150;
    bits &= 0x7FFFFF;
    if (*power > -150) return bits | 0x800000;
    for (++*power; bits && bits < 0x800000; bits *= 2) --*power;
    return bits;
}

/* x_scale * the weight's scale / y_scale. TensorFlow Lite rounds it to a double and then to 31 bits.
 * This long division gives the same, and spares a device the arithmetic of doubles. */
static inline pg_ratio pg_ratio_of_row(const pg_call *call, const pg_grids *grids, int32_t row) {
    int32_t x_power, weight_power, y_power;
    const uint64_t product = (uint64_t)pg_digits_of(grids->x_scale, &x_power) *
                             pg_digits_of(pg_weight_scale(call, grids, row), &weight_power);
    const uint32_t divisor = pg_digits_of(grids->y_scale, &y_power);
    pg_ratio ratio = {0, 0};
    if (!product) return ratio;
    uint32_t rest = (uint32_t)(product >> 16), quotient = rest / divisor;
    for (int bit = 8; bit >= 0; bit -= 8) {
        rest = rest % divisor << 8 | ((uint32_t)product >> bit & 255);
        quotient = quotient << 8 | rest / divisor;
    }
    const int more = quotient >> 24 ? 6 : quotient >> 23 ? 7 : 8;
    rest = rest % divisor << more;
    quotient = quotient << more | rest / divisor;
    /* What lies within 2^-23 below a half is a half as a double. */
    quotient += 2 * (rest % divisor) + (divisor >> 22) >= divisor;
    const int carries = (int)(quotient >> 31);
    ratio.mantissa = (int32_t)(quotient >> carries);
    ratio.exponent = 31 - more + x_power + weight_power - y_power + carries;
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

/* ---- The same in 32 bits, for a ratio below a half and a sum within PG_NARROW ---- */

#define PG_NARROW (INT32_MAX - 512)

typedef struct {
    int32_t factor; /* twice the mantissa, less 2^32 */
    int32_t shift;  /* to halves of a code; negative if the ratio or the sum needs the wide way */
    int32_t offset; /* in halves: the code of 0, and one that rounds */
} pg_scaler;

static inline pg_scaler pg_scaler_of(pg_ratio ratio, int32_t zero) {
    pg_scaler scaler = {0, -1, 2 * zero + 1};
    if (ratio.mantissa >> 30) {
        scaler.factor = 2 * (ratio.mantissa + INT32_MIN);
        scaler.shift = pg_least(-ratio.exponent - 1, 31);
    }
    return scaler;
}

PG_INLINE int pg_is_wide(pg_scaler scaler) { return scaler.shift < 0; }

/* Twice pg_rescale plus the zero, or one more. */
PG_INLINE int32_t pg_halves(int32_t sum, pg_scaler scaler) {
    const int32_t product = pg_add_high_product(sum, sum, scaler.factor);
    return ((product + (product >> 31)) >> scaler.shift) + scaler.offset;
}

PG_INLINE uint8_t pg_code(int32_t sum, pg_scaler scaler) { return pg_halved_to_byte(pg_halves(sum, scaler)); }

/* ---- What turns the sums of a row of weights into codes ---- */

typedef struct {
    int32_t seed;
    pg_scaler scaler;
} pg_row;

/* Describes `count` rows of `terms` weights each, from row `first` on. */
PG_APART const pg_row *pg_rows(const pg_call *call, const pg_grids *grids, int32_t terms, int32_t first, int32_t count,
                               pg_row *rows) {
    const int32_t largest = 255 * 128, room = terms > PG_NARROW / largest ? -1 : PG_NARROW - terms * largest;
    for (int32_t i = 0; i < count; i++) {
        const int64_t seed = pg_seed_of_row(call, grids, first + i);
        const int fits = -room <= seed && seed <= room;
        rows[i].seed = fits ? (int32_t)seed : 0;
        rows[i].scaler = pg_scaler_of(pg_ratio_of_row(call, grids, first + i), grids->y_zero);
        if (!fits) rows[i].scaler.shift = -1;
    }
    return rows;
}

typedef struct {
    int64_t seed;
    pg_ratio ratio;
    int32_t zero;
} pg_wide_row;

PG_APART pg_wide_row pg_wide_row_at(const pg_call *call, const pg_grids *grids, int32_t row) {
    const pg_wide_row wide = {pg_seed_of_row(call, grids, row), pg_ratio_of_row(call, grids, row), grids->y_zero};
    return wide;
}

PG_APART uint8_t pg_wide_code(int64_t sum, const pg_wide_row *row) {
    return pg_clamped(pg_rescale(row->seed + sum, row->ratio) + row->zero, 0, 255);
}

#endif
