/* Pools, sums of wires and changes of grid, from bytes to bytes. */
#ifndef PACKGRAD_KERNELS_INT8_H
#define PACKGRAD_KERNELS_INT8_H

#include "pool.h"
#include "rescaling.h"

/* From one grid to another. */
typedef struct {
    pg_ratio ratio;
    int32_t x_zero, y_zero; /* the codes that stand for 0 */
    int32_t lowest, highest;
} pg_regrid;

static inline uint8_t pg_regridded(int64_t sum, pg_ratio ratio, const pg_regrid *regrid) {
    return pg_clamped(pg_rescale(sum, ratio) + regrid->y_zero, regrid->lowest, regrid->highest);
}

/* (x) */
static inline int pg_int8_regrid(pg_call *call, const pg_regrid *regrid) {
    const uint8_t *x = pg_bytes(call, 0);
    uint8_t *out = (uint8_t *)call->out;
    for (int32_t i = 0; i < call->out_size; i++) out[i] = pg_regridded(x[i] - regrid->x_zero, regrid->ratio, regrid);
    return PG_OK;
}

typedef struct {
    pg_ratio a_ratio, b_ratio, sum_ratio;
    int32_t a_zero, b_zero, y_zero;
} pg_int8_sum;

/* (a, b). Both go to a common scale that is 2^20 times finer. */
static inline int pg_int8_add(pg_call *call, const pg_int8_sum *sum) {
    const uint8_t *a = pg_bytes(call, 0), *b = pg_bytes(call, 1);
    uint8_t *out = (uint8_t *)call->out;
    for (int32_t i = 0; i < call->out_size; i++) {
        const int32_t total = pg_rescale((a[i] - sum->a_zero) * (INT32_C(1) << 20), sum->a_ratio) +
                              pg_rescale((b[i] - sum->b_zero) * (INT32_C(1) << 20), sum->b_ratio);
        out[i] = pg_clamped(pg_rescale(total, sum->sum_ratio) + sum->y_zero, 0, 255);
    }
    return PG_OK;
}

/* (x): one bit for each code, whether it lies at neither end of its grid. */
static inline int pg_int8_mark_inside(pg_call *call) {
    const uint8_t *x = pg_bytes(call, 0);
    uint8_t *mask = (uint8_t *)call->out;
    memset(mask, 0, 4 * (size_t)call->out_size);
    for (int32_t i = 0; i < call->operands[0].size; i++) mask[i / 8] |= (uint8_t)((x[i] != 0 && x[i] != 255) << i % 8);
    return PG_OK;
}

typedef struct {
    pg_pool shape;
    pg_regrid regrid;
} pg_int8_pool;

/* (x) */
static inline int pg_int8_max_pool(pg_call *call, const pg_int8_pool *pool) {
    for (int32_t i = 0; i < call->out_size; i++) {
        const pg_window w = pg_window_at(&pool->shape, i);
        const uint8_t *x = pg_bytes(call, 0) + w.corner;
        uint8_t largest = 0;
        for (int32_t row = 0; row < w.rows.count; row++)
            for (int32_t tap = 0; tap < w.taps.count; tap++) {
                const uint8_t code = x[row * w.row_step + tap * pool->shape.width.dilation];
                if (code > largest) largest = code;
            }
        ((uint8_t *)call->out)[i] = largest;
    }
    return PG_OK;
}

/* The ratio over `count`, as TensorFlow Lite's mean forms it. */
static inline pg_ratio pg_ratio_of_mean(pg_ratio ratio, int32_t count) {
    int32_t shift = 0;
    while (count >> shift > 1 && shift < 31 + ratio.exponent) shift++;
    ratio.mantissa = (int32_t)(((int64_t)ratio.mantissa << shift) / count);
    ratio.exponent -= shift;
    return ratio;
}

/* (x). Adaptive windows give their mean on another grid. The others keep theirs, and round the mean
 * of the signed codes. */
static inline int pg_int8_avg_pool(pg_call *call, const pg_int8_pool *pool) {
    const int64_t taps = (int64_t)pool->shape.height.kernel * pool->shape.width.kernel;
    for (int32_t i = 0; i < call->out_size; i++) {
        const pg_window w = pg_window_at(&pool->shape, i);
        const uint8_t *x = pg_bytes(call, 0) + w.corner;
        const int32_t count = w.rows.count * w.taps.count;
        int64_t sum = -(int64_t)count * pool->regrid.x_zero;
        for (int32_t row = 0; row < w.rows.count; row++)
            for (int32_t tap = 0; tap < w.taps.count; tap++) sum += x[row * w.row_step + tap];
        if (pool->shape.adaptive) {
            ((uint8_t *)call->out)[i] = pg_regridded(sum, pg_ratio_of_mean(pool->regrid.ratio, count), &pool->regrid);
        } else {
            sum += taps * (pool->regrid.x_zero - 128);
            ((uint8_t *)call->out)[i] = (uint8_t)((sum + (sum < 0 ? -(taps / 2) : taps / 2)) / taps + 128);
        }
    }
    return PG_OK;
}

#endif
