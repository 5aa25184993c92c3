/* The smooth activations of portable/kernels/curves.h, and Softmax. */
#include "../portable/kernels/curves.h"

INLINE floats gelu_tanh_gate(floats x) { return tanh_of(PG_SQRT_2_OVER_PI * (x + PG_GELU_CUBIC * x * x * x)); }

/* pg_curve */
INLINE floats curve_at(int curve, floats x) {
    switch (curve) {
    case PG_SIGMOID: return sigmoid_of(x);
    case PG_TANH: return tanh_of(x);
    case PG_GELU: return 0.5f * x * (1.0f + erf_of(x * PG_SQRT_HALF));
    default: return 0.5f * x * (1.0f + gelu_tanh_gate(x));
    }
}

/* pg_curve_slope */
INLINE floats slope_at(int curve, floats at) {
    switch (curve) {
    case PG_SIGMOID: return at * (1.0f - at);
    case PG_TANH: return 1.0f - at * at;
    case PG_GELU: return 0.5f * (1.0f + erf_of(at * PG_SQRT_HALF) + at * PG_SQRT_2_OVER_PI * exp_of(-0.5f * at * at));
    default: {
        const floats gate = gelu_tanh_gate(at);
        const floats bend = at * (1.0f - gate * gate) * PG_SQRT_2_OVER_PI * (1.0f + 3.0f * PG_GELU_CUBIC * at * at);
        return 0.5f * (1.0f + gate + choose(unsigned_of(gate) == 1.0f, splat(0.0f), bend)); /* at * at can overflow */
    }
    }
}

/* Runs the statements for each vector of `count` elements, which has `lanes` of them from `i` on. */
#define EACH_VECTOR(count, ...)                    \
    do {                                           \
        ptrdiff_t i = 0;                           \
        for (; i + LANES <= (count); i += LANES) { \
            const ptrdiff_t lanes = LANES;         \
            __VA_ARGS__;                           \
        }                                          \
        if (i < (count)) {                         \
            const ptrdiff_t lanes = (count) - i;   \
            __VA_ARGS__;                           \
        }                                          \
    } while (0)

static void curve(int kind, const float *x, ptrdiff_t count, float *out) {
    EACH_VECTOR(count, store_first(out + i, curve_at(kind, load_first(x + i, lanes)), lanes));
}

static void curve_grad(int kind, const float *dy, const float *at, ptrdiff_t count, float *out) {
    EACH_VECTOR(count, {
        store_first(out + i, load_first(dy + i, lanes) * slope_at(kind, load_first(at + i, lanes)), lanes);
    });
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
