/* The norm of a step's gradients. Their squares are summed in a double, which no floats overflow;
 * a wire of two floats holds its bytes. */
#ifndef PACKGRAD_KERNELS_CLIPPING_H
#define PACKGRAD_KERNELS_CLIPPING_H

#include "../kernel.h"

/* Squares that are first added in float, since a device's doubles are slow. Blocks are multiples
 * of it, so their size does not change the sum. */
#define PG_SQUARES_AT_ONCE 8

typedef struct {
    double most;
} pg_clip;

/* (g[, the sum so far]) */
static inline int pg_sum_squares(pg_call *call) {
    const float *g = call->operands[0].values;
    double total = 0;
    if (call->first) memcpy(&total, call->out, sizeof total);
    else if (pg_optional(call, 1)) memcpy(&total, call->operands[1].values, sizeof total);
    for (int32_t first = 0; first < call->rows; first += PG_SQUARES_AT_ONCE) {
        const int32_t end = pg_least(first + PG_SQUARES_AT_ONCE, call->rows);
        float squares = 0.0f;
        for (int32_t i = first; i < end; i++) squares += g[i] * g[i];
        if (pg_is_finite(squares)) total += (double)squares;
        else
            for (int32_t i = first; i < end; i++) {
                if (!pg_is_finite(g[i])) return PG_NON_FINITE;
                total += (double)g[i] * (double)g[i];
            }
    }
    memcpy(call->out, &total, sizeof total);
    return PG_OK;
}

/* (the sum of squares). The 1e-6 is that of PyTorch's clip_grad_norm_. */
static inline int pg_clipped_mean_factor(pg_call *call, const pg_clip *clip) {
    const double mean_factor = (double)call->clock->mean_factor;
    double squares;
    memcpy(&squares, call->operands[0].values, sizeof squares);
    call->out[0] = (float)(mean_factor * fmin(clip->most / (sqrt(squares) * mean_factor + 1e-6), 1));
    return PG_OK;
}

#endif
