/* Linear layers, and the gradient of any bias. A row is one output, or with peepholes one element. */
#ifndef PACKGRAD_KERNELS_LINEAR_H
#define PACKGRAD_KERNELS_LINEAR_H

#include "sums.h"

typedef struct {
    int32_t vectors, inputs, outputs;
} pg_linear;

/* (x, weight[, bias]) */
static inline int pg_linear_forward(pg_call *call, const pg_linear *linear) {
    const int32_t vectors = linear->vectors, inputs = linear->inputs, outputs = linear->outputs;
    const pg_operand *x = &call->operands[0];
    for (int32_t i = 0, at = call->first; call->peep && i < call->rows; i++, at++) {
        pg_sum sum = {0.0f, 0};
        pg_add_pairs(call, &sum, at / outputs * inputs, 1, at % outputs * inputs, 1, inputs);
        call->out[i] = pg_finish(call, x->scale, sum, pg_optional(call, 2), at % outputs);
    }
    if (call->peep) return PG_OK;
    for (int32_t vector = 0; vector < vectors; vector++)
        for (int32_t r = 0, row = call->first; r < call->rows; r++, row++) {
            pg_sum sum = {0.0f, 0};
            pg_add_products(call, &sum, x->values + vector * inputs, 1, call->operands[1].values + r * inputs, 1, inputs);
            call->out[vector * outputs + row] = pg_finish(call, x->scale, sum, pg_optional(call, 2), row);
        }
    return PG_OK;
}

/* Writes or adds a run of a row of operand 1, from `b` on, summed over `terms` rows with the elements of
 * operand 0 from `a` on as factors. In this order each peephole moves on, and not back and forth. */
static inline void pg_mix_rows(const pg_call *call, int32_t a, int32_t a_step, int32_t b, int32_t row, int32_t terms,
                               int32_t place, int32_t count) {
    for (int32_t some; count > 0; b += some, place += some, count -= some) {
        float sums[8] = {0};
        some = pg_least(count, 8);
        for (int32_t term = 0; term < terms; term++) {
            const float factor = pg_at(call, 0, a + term * a_step);
            for (int32_t i = 0; i < some; i++) sums[i] += factor * pg_at(call, 1, b + term * row + i);
        }
        for (int32_t i = 0; i < some; i++) pg_give(call, place + i, sums[i]);
    }
}

/* (dy, weight) */
static inline int pg_linear_input_grad(pg_call *call, const pg_linear *linear) {
    const int32_t vectors = linear->vectors, inputs = linear->inputs, outputs = linear->outputs;
    const pg_operand *dy = &call->operands[0];
    for (int32_t done = 0, at = call->first, some; call->peep && done < call->rows; done += some, at += some) {
        some = pg_least(call->rows - done, inputs - at % inputs);
        pg_mix_rows(call, at / inputs * outputs, 1, at % inputs, inputs, outputs, done, some);
    }
    if (call->peep) return PG_OK;
    for (int32_t at = 0; at < vectors * inputs; at++) {
        pg_sum sum = {0.0f, 0};
        if (call->first) sum = pg_resume(call, call->out, at);
        pg_add_products(call, &sum, dy->values + at / inputs * outputs + call->first, 1,
                        call->operands[1].values + at % inputs, inputs, call->rows);
        if (call->first + call->rows < outputs) pg_suspend(call, call->out, at, sum);
        else call->out[at] = pg_finish(call, dy->scale, sum, NULL, 0);
    }
    return PG_OK;
}

/* (dy, x) */
static inline int pg_linear_weight_grad(pg_call *call, const pg_linear *linear) {
    const int32_t vectors = linear->vectors, inputs = linear->inputs, outputs = linear->outputs;
    const pg_operand *dy = &call->operands[0];
    for (int32_t done = 0, at = call->first, some; call->peep && done < call->rows; done += some, at += some) {
        some = pg_least(call->rows - done, inputs - at % inputs);
        pg_mix_rows(call, at / inputs, outputs, at % inputs, inputs, vectors, done, some);
    }
    if (call->peep) return PG_OK;
    for (int32_t r = 0; r < call->rows; r++)
        for (int32_t i = 0; i < inputs; i++) {
            pg_sum sum = {0.0f, 0};
            pg_add_products(call, &sum, dy->values + call->first + r, outputs, call->operands[1].values + i, inputs, vectors);
            pg_give(call, r * inputs + i, pg_finish(call, dy->scale, sum, NULL, 0));
        }
    return PG_OK;
}

typedef struct {
    int32_t outer, channels, inner;
} pg_channels;

/* (x), summed over its first and last axes. */
static inline int pg_channel_sums(pg_call *call, const pg_channels *shape) {
    const int32_t outer = shape->outer, channels = shape->channels, inner = shape->inner;
    for (int32_t i = 0, channel = pg_first_asked(call); i < pg_count_asked(call); i++, channel++) {
        pg_sum sum = {0.0f, 0};
        for (int32_t part = 0; part < outer; part++)
            pg_add_elements(call, &sum, 0, (part * channels + channel) * inner, inner);
        pg_give(call, i, pg_total(call, sum));
    }
    return PG_OK;
}

#endif
