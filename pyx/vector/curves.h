/* The activations of portable/kernels/formulas.h, and Softmax. */
#include "../portable/kernel.h"
#include "../portable/kernels/formulas.h"

/* Taking zero away makes a vector of a float, and changes no value. */
#define PG_PICK(condition, yes, no) choose(condition, (yes)-splat(0.0f), (no)-splat(0.0f))
#define PG_EXP exp_of
#define PG_EXPM1 expm1_of
#define PG_LOGISTIC sigmoid_of
#define PG_TANH tanh_of
#define PG_ERF erf_of

/* Runs the statements for each vector of `count` elements, which has `lanes` of them from `i` on. */
#define EACH_VECTOR(count, ...)                    \
    do {                                           \
        ptrdiff_t i = 0;                           \
        for (; i + LANES <= (count); i += LANES) { \
            const ptrdiff_t lanes = LANES;         \
            __VA_ARGS__;                           \
        }                                          \
        if (i < (count)) {                         \
            const ptrdiff_t lanes = (count)-i;     \
            __VA_ARGS__;                           \
        }                                          \
    } while (0)

#define CURVE_KIND(name, ...) CURVE_##name,
enum { PG_CURVES(CURVE_KIND) };

#define CURVE_CASE(name, gate, result)                            \
    case CURVE_##name:                                            \
        EACH_VECTOR(count, {                                      \
            const floats x = load_first(at + i, lanes), g = gate; \
            (void)g;                                              \
            store_first(out + i, result, lanes);                  \
        });                                                       \
        break;
#define CURVE_VALUE(name, gate, value, slope) CURVE_CASE(name, gate, value)
#define CURVE_SLOPE(name, gate, value, slope) CURVE_CASE(name, gate, load_first(dy + i, lanes) * (slope))

static void curve(int kind, float a, float b, const float *at, ptrdiff_t count, float *out) {
    switch (kind) { PG_CURVES(CURVE_VALUE) }
}

static void curve_grad(int kind, float a, float b, const float *dy, const float *at, ptrdiff_t count, float *out) {
    switch (kind) { PG_CURVES(CURVE_SLOPE) }
}

INLINE floats padded(floats v, ptrdiff_t lanes, float fill) {
    return choose(LANE_INDEX < (int32_t)lanes, v, splat(fill));
}

static void softmax(const float *x, ptrdiff_t rows, ptrdiff_t length, float *out) {
    for (; rows > 0; rows--, x += length, out += length) {
        floats highs = splat(x[0]), sums = splat(0.0f);
        EACH_VECTOR(length, highs = greater(highs, padded(load_first(x + i, lanes), lanes, x[0])));
        FOLD(highs, greater);
        EACH_VECTOR(length, {
            const floats share = padded(exp_of(load_first(x + i, lanes) - highs[0]), lanes, 0.0f);
            store_first(out + i, share, lanes);
            sums += share;
        });
        const float total = lane_sum(sums);
        EACH_VECTOR(length, store_first(out + i, load_first(out + i, lanes) / total, lanes));
    }
}

static void softmax_grad(const float *dy, const float *y, ptrdiff_t rows, ptrdiff_t length, float *out) {
    for (; rows > 0; rows--, dy += length, y += length, out += length) {
        floats sums = splat(0.0f);
        EACH_VECTOR(length, sums += load_first(dy + i, lanes) * load_first(y + i, lanes));
        const float mean = lane_sum(sums);
        EACH_VECTOR(length, store_first(out + i, load_first(y + i, lanes) * (load_first(dy + i, lanes) - mean), lanes));
    }
}
