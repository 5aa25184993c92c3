/* exp, and the functions that are made of it. Each is within a few units of the last place, takes
 * infinities to its limits and keeps a NaN. None fuses a product, so all instruction sets agree. */

/* The polynomial with these coefficients, lowest first. */
INLINE floats polynomial(floats x, const float *coefficients, const int count) {
    floats sum = splat(coefficients[count - 1]);
    UNROLLED for (int k = count - 2; k >= 0; k--) sum = sum * x + coefficients[k];
    return sum;
}

/* `lesser` and `greater` give their second argument if it is NaN. */
INLINE floats at_most(floats x, float most) { return lesser(splat(most), x); }
INLINE floats at_least(floats x, float least) { return greater(splat(least), x); }
INLINE floats with_sign_of(floats x, floats v) { return (floats)(((ints)x & INT32_MIN) | (ints)unsigned_of(v)); }
INLINE floats two_to_the(ints power) { return (floats)((words)(power + 127) << 23); }

/* The `rest` for which exp(x) = 2^power * (1 + rest), with the power nearest to x / ln 2. */
INLINE floats split_exp(floats x, ints *power) {
    static const float taylor[] = {1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040};
    const floats whole = splat(0x1.8p23f); /* a sum with it has no fraction */
    const floats shifted = x * 1.44269504f + whole, n = shifted - whole;
    const floats r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts; the first product is exact */
    *power = (ints)((words)shifted - (words)whole);
    return r + r * r * polynomial(r, taylor, 6);
}

INLINE floats exp_of(floats x) {
    ints power;
    const floats rest = split_exp(at_most(at_least(x, -104.0f), 89.0f), &power);
    /* The halves of the power fit a float where the whole does not. */
    return (1.0f + rest) * two_to_the(power >> 1) * two_to_the(power - (power >> 1));
}

/* exp(x) - 1 for x up to 88, without losing the digits of a small result. */
INLINE floats expm1_of(floats x) {
    ints power;
    const floats rest = split_exp(at_least(x, -20.0f), &power), scale = two_to_the(power);
    return scale * rest + (scale - 1.0f);
}

INLINE floats sigmoid_of(floats x) { return 1.0f / (1.0f + exp_of(-x)); }

INLINE floats tanh_of(floats x) {
    const floats less_one = expm1_of(-2.0f * unsigned_of(x));
    return with_sign_of(x, less_one / (less_one + 2.0f));
}

INLINE floats erf_of(floats x) {
    /* -ln(1 - erf(a)) / a, fitted for the least relative error in erf up to 4, where that rounds to 1. */
    static const float fit[] = {1.1283792f,     0.63661647f,   0.10281443f,     -0.019321766f,
                                0.00020578878f, 0.0012516928f, -0.00038098142f, 4.0705312e-05f};
    const floats a = at_most(unsigned_of(x), 4.0f);
    return with_sign_of(x, expm1_of(-a * polynomial(a, fit, 8)));
}
