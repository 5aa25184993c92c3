/* The activations of formulas.h. Each has its own functions, so firmware links only those it uses. */
#ifndef PACKGRAD_KERNELS_CURVES_H
#define PACKGRAD_KERNELS_CURVES_H

#include "../kernel.h"
#include "formulas.h"

#define PG_PICK(condition, yes, no) ((condition) ? (yes) : (no))
#define PG_EXP expf
#define PG_EXPM1 expm1f
#define PG_LOGISTIC(x) (1.0f / (1.0f + expf(-(x))))
#define PG_TANH tanhf
#define PG_ERF erff

typedef struct {
    float a, b;
} pg_curve;

#define PG_CURVE_KERNEL(function, operand, gate, result)                 \
    static inline int function(pg_call *call, const pg_curve *curve) {   \
        const float a = curve->a, b = curve->b;                          \
        for (int32_t i = 0; i < call->rows; i++) {                       \
            const float x = call->operands[operand].values[i], g = gate; \
            (void)a, (void)b, (void)g;                                   \
            call->out[i] = result;                                       \
        }                                                                \
        return PG_OK;                                                    \
    }

/* pg_NAME_forward takes (x), and pg_NAME_grad takes (dy, x or y). */
#define PG_CURVE_KERNELS(name, gate, value, slope)       \
    PG_CURVE_KERNEL(pg_##name##_forward, 0, gate, value) \
    PG_CURVE_KERNEL(pg_##name##_grad, 1, gate, call->operands[0].values[i] * (slope))

PG_CURVES(PG_CURVE_KERNELS)

#endif
