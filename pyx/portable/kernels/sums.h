/* Sums of products in either arithmetic. Those of codes are exact. */
#ifndef PACKGRAD_KERNELS_SUMS_H
#define PACKGRAD_KERNELS_SUMS_H

#include "../kernel.h"

typedef struct {
    float real;
    int64_t whole;
} pg_sum;

static inline void pg_add_products(const pg_call *call, pg_sum *sum, const float *a, int32_t a_step, const float *b,
                                   int32_t b_step, int32_t count) {
    if (call->integer)
        for (int32_t i = 0; i < count; i++) sum->whole += (int32_t)a[i * a_step] * (int32_t)b[i * b_step];
    else
        for (int32_t i = 0; i < count; i++) sum->real += a[i * a_step] * b[i * b_step];
}

static inline void pg_add_values(const pg_call *call, pg_sum *sum, const float *x, int32_t count) {
    float real = sum->real;
    if (call->integer) {
        for (int32_t i = 0; i < count; i++) sum->whole += (int32_t)x[i];
    } else {
        PG_FOR_EACH(i, count, real += x[i]);
    }
    sum->real = real;
}

/* How many of `count` elements, `step` apart from `at` on, the last view of an operand shows. */
static inline int32_t pg_in_view(const pg_call *call, int index, int32_t at, int32_t step, int32_t count) {
    const pg_operand *operand = &call->operands[index];
    return operand->width ? pg_least(count, (operand->start + operand->width - 1 - at) / step + 1) : count;
}

/* Adds `count` elements of an operand, from `at` on. */
static inline void pg_add_elements(const pg_call *call, pg_sum *sum, int index, int32_t at, int32_t count) {
    for (int32_t some; count > 0; at += some, count -= some) {
        const float *x = pg_view(call, index, at);
        pg_add_values(call, sum, x, some = pg_in_view(call, index, at, 1, count));
    }
}

/* Adds `count` products of operand 0 from element `a` on and operand 1 from `b` on. */
static inline void pg_add_pairs(const pg_call *call, pg_sum *sum, int32_t a, int32_t a_step, int32_t b, int32_t b_step,
                                int32_t count) {
    for (int32_t some; count > 0; a += some * a_step, b += some * b_step, count -= some) {
        const float *left = pg_view(call, 0, a), *right = pg_view(call, 1, b);
        some = pg_in_view(call, 1, b, b_step, pg_in_view(call, 0, a, a_step, count));
        pg_add_products(call, sum, left, a_step, right, b_step, some);
    }
}

static inline float pg_total(const pg_call *call, pg_sum sum) { return call->integer ? (float)sum.whole : sum.real; }

/* Element `index` of a result that blocks build up. Sums of codes wait at the start of `work`. */
static inline pg_sum pg_resume(const pg_call *call, const float *out, int32_t index) {
    pg_sum sum = {0.0f, 0};
    if (call->integer) memcpy(&sum.whole, (const char *)call->work + 8 * index, 8);
    else sum.real = out[index];
    return sum;
}

static inline void pg_suspend(const pg_call *call, float *out, int32_t index, pg_sum sum) {
    if (call->integer) memcpy((char *)call->work + 8 * index, &sum.whole, 8);
    else out[index] = sum.real;
}

static inline float pg_magnitude(const float *x, int32_t count) {
    float largest = 0.0f;
    for (int32_t i = 0; i < count; i++)
        if (!(fabsf(x[i]) <= largest) && largest == largest) largest = fabsf(x[i]);
    return largest;
}

/* Sums of codes at `scale` times operand 1's stay codes, unless their scale cannot carry the bias.
 * The scale of an input that is `all_zero` is arbitrary, and would round the bias away. */
static inline void pg_choose_result(pg_call *call, float scale, int all_zero, const pg_operand *bias) {
    if (!call->integer) return;
    call->scale = scale * call->operands[1].scale;
    call->gives_codes = call->scale >= PG_LEAST_NORMAL && call->scale <= PG_LARGEST;
    if (call->gives_codes && bias)
        call->gives_codes = !all_zero && pg_magnitude(bias->values, bias->size) * bias->scale / call->scale < 0x1p62f;
}

static inline float pg_bias_in_codes(const pg_call *call, const pg_operand *bias, int32_t index) {
    return roundf(bias->values[index] * bias->scale / call->scale);
}

/* The raw result of a sum and element `index` of the bias, which may be NULL. */
static inline float pg_finish(const pg_call *call, float scale, pg_sum sum, const pg_operand *bias, int32_t index) {
    const float offset = bias ? bias->values[index] * bias->scale : 0.0f;
    if (!call->integer) return sum.real + offset;
    if (!call->gives_codes)
        return (float)((double)(float)sum.whole * (double)scale * (double)call->operands[1].scale) + offset;
    return (float)(sum.whole + (bias ? (int64_t)pg_bias_in_codes(call, bias, index) : 0));
}

#endif
