/* The smooth activations. */
#ifndef PACKGRAD_KERNELS_CURVES_H
#define PACKGRAD_KERNELS_CURVES_H

#include "../curves.h"
#include "../kernel.h"

typedef struct {
    int curve;
} pg_activation;

/* (x) */
static inline int pg_curve_forward(pg_call *call, const pg_activation *activation) {
    for (int32_t i = 0; i < call->rows; i++) call->out[i] = pg_curve(activation->curve, call->operands[0].values[i]);
    return PG_OK;
}

/* (dy, x or y) */
static inline int pg_curve_grad(pg_call *call, const pg_activation *activation) {
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = call->operands[0].values[i] * pg_curve_slope(activation->curve, call->operands[1].values[i]);
    return PG_OK;
}

#endif
