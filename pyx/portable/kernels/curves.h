/* The smooth activations and their slopes. */
#ifndef PACKGRAD_KERNELS_CURVES_H
#define PACKGRAD_KERNELS_CURVES_H

#include "../kernel.h"

enum { PG_SIGMOID, PG_TANH, PG_GELU, PG_GELU_TANH };

#define PG_SQRT_HALF 0.70710678f
#define PG_SQRT_2_OVER_PI 0.79788456f
#define PG_GELU_CUBIC 0.044715f

static inline float pg_gelu_tanh_gate(float x) {
    return tanhf(PG_SQRT_2_OVER_PI * (x + PG_GELU_CUBIC * x * x * x));
}

static inline float pg_curve(int curve, float x) {
    switch (curve) {
    case PG_SIGMOID: return 1.0f / (1.0f + expf(-x));
    case PG_TANH: return tanhf(x);
    case PG_GELU: return 0.5f * x * (1.0f + erff(x * PG_SQRT_HALF));
    default: return 0.5f * x * (1.0f + pg_gelu_tanh_gate(x));
    }
}

/* `at` is the output for sigmoid and tanh, which then need not keep their input; else the input. */
static inline float pg_curve_slope(int curve, float at) {
    float gate;
    switch (curve) {
    case PG_SIGMOID: return at * (1.0f - at);
    case PG_TANH: return 1.0f - at * at;
    case PG_GELU:
        return 0.5f * (1.0f + erff(at * PG_SQRT_HALF) + at * PG_SQRT_2_OVER_PI * expf(-0.5f * at * at));
    default:
        gate = pg_gelu_tanh_gate(at);
        if (fabsf(gate) == 1.0f) return 0.5f * (1.0f + gate); /* at * at could overflow */
        return 0.5f * (1.0f + gate + at * (1.0f - gate * gate) * PG_SQRT_2_OVER_PI *
                                         (1.0f + 3.0f * PG_GELU_CUBIC * at * at));
    }
}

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
