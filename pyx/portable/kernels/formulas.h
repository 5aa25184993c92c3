/* The table of activations, for the device's floats and the workstation's vectors alike.
 *
 * A row has a name, a gate `g` that the other two share, the value, and the slope. `x` is the input,
 * and `a` and `b` are the layer's constants. The slopes of sigmoid and tanh take the output for `x`.
 * At a kink, the slope is PyTorch's. Whoever expands the table defines PG_PICK and the functions.
 */
#ifndef PACKGRAD_KERNELS_FORMULAS_H
#define PACKGRAD_KERNELS_FORMULAS_H

#define PG_SQRT_HALF 0.70710678f
#define PG_SQRT_2_OVER_PI 0.79788456f
#define PG_GELU_CUBIC 0.044715f

#define PG_CLAMPED(x, low, high) PG_PICK((x) < (low), low, PG_PICK((x) > (high), high, x))
#define PG_INSIDE(x, low, high, slope) PG_PICK(((x) <= (low)) | ((x) >= (high)), 0.0f, slope)
/* tanh(ln(1 + e)), which needs no logarithm */
#define PG_MISH_GATE(e) ((e) * ((e) + 2.0f) / ((e) * ((e) + 2.0f) + 2.0f))

/* clang-format off */
#define PG_CURVES(ROW)                                                                               \
    ROW(sigmoid, x, PG_LOGISTIC(x), x * (1.0f - x))                                                  \
    ROW(tanh, x, PG_TANH(x), 1.0f - x * x)                                                           \
    ROW(gelu, 1.0f + PG_ERF(x * PG_SQRT_HALF), 0.5f * x * g,                                         \
        0.5f * (g + x * PG_SQRT_2_OVER_PI * PG_EXP(-0.5f * x * x)))                                  \
    ROW(gelu_tanh, PG_TANH(PG_SQRT_2_OVER_PI * (x + PG_GELU_CUBIC * x * x * x)),                     \
        0.5f * x * (1.0f + g),                                                                       \
        0.5f * (1.0f + g + PG_INSIDE(g, -1.0f, 1.0f, /* beyond, x * x could overflow */              \
            x * (1.0f - g * g) * PG_SQRT_2_OVER_PI * (1.0f + 3.0f * PG_GELU_CUBIC * x * x))))        \
    ROW(silu, PG_LOGISTIC(x), x * g, g * (1.0f + x * (1.0f - g)))                                    \
    ROW(mish, PG_EXP(PG_PICK(x > 20.0f, 20.0f, x)), x * PG_MISH_GATE(g),                             \
        PG_MISH_GATE(g) + x * (g / (1.0f + g)) * (1.0f - PG_MISH_GATE(g) * PG_MISH_GATE(g)))         \
    ROW(elu, x, PG_PICK(x > 0.0f, x, a * PG_EXPM1(x)), PG_PICK(x > 0.0f, 1.0f, a * PG_EXP(x)))       \
    ROW(line, x, a * x + b, a)                                                                       \
    ROW(hardtanh, x, PG_CLAMPED(x, a, b), PG_INSIDE(x, a, b, 1.0f))                                  \
    ROW(hardsigmoid, x + 3.0f, PG_CLAMPED(g, 0.0f, 6.0f) / 6.0f,                                     \
        PG_INSIDE(x, -3.0f, 3.0f, 1.0f / 6.0f))                                                      \
    ROW(hardswish, x + 3.0f, x * (PG_CLAMPED(g, 0.0f, 6.0f) / 6.0f),                                 \
        PG_PICK(x <= -3.0f, 0.0f, PG_PICK(x < 3.0f, x / 3.0f + 0.5f, 1.0f)))
/* clang-format on */

#endif
