/* Linear layers, and the gradient of any bias. A row is one output, or with peepholes one element. */
#ifndef PACKGRAD_KERNELS_LINEAR_H
#define PACKGRAD_KERNELS_LINEAR_H

#include "products.h"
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
    for (int32_t vector = 0; vector < vectors; vector++) {
        const float *values = x->values + vector * inputs, *weight = call->operands[1].values;
        float *out = call->out + vector * outputs + call->first;
        int32_t r = 0;
        for (; r + PG_LANES <= call->rows; r += PG_LANES) pg_four_dots(weight + r * inputs, values, inputs, out + r);
        for (; r < call->rows; r++) out[r] = pg_add_dot(0.0f, weight + r * inputs, 1, values, 1, inputs);
        for (r = 0; pg_optional(call, 2) && r < call->rows; r++) out[r] += call->operands[2].values[call->first + r];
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
    if (!call->first) pg_fill(call->out, vectors * inputs, 0.0f);
    for (int32_t vector = 0; vector < vectors; vector++)
        pg_add_rows(call->out + vector * inputs, dy->values + vector * outputs + call->first, 1,
                    call->operands[1].values, call->rows, inputs);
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
    if (!call->add) pg_fill(call->out, call->rows * inputs, 0.0f);
    for (int32_t r = 0; r < call->rows; r++)
        pg_add_rows(call->out + r * inputs, dy->values + call->first + r, outputs, call->operands[1].values, vectors,
                    inputs);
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
