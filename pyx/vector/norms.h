/* The passes of a normalization over one pg_norm_run. Below, n = (x - mean) * inverse_deviation
 * and g = dy * weight. */

static float squared_deviations(const float *x, ptrdiff_t count, float mean) {
    floats sums[4] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) UNROLLED for (int part = 0; part < 4; part++) {
            const floats centred = load(x + i + part * LANES) - mean;
            sums[part] = fused(centred, centred, sums[part]);
        }
    for (; i + LANES <= count; i += LANES) sums[0] = fused(load(x + i) - mean, load(x + i) - mean, sums[0]);
    float total = lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < count; i++) total += (x[i] - mean) * (x[i] - mean);
    return total;
}

INLINE void normalize_by(const float *x, const pg_norm_run r, float *out, const int step) {
    const float weight = *r.weight, bias = *r.bias;
    INDEPENDENT for (ptrdiff_t i = 0; i < r.count; i++) out[i] =
        (step ? r.weight[i] : weight) * ((x[i] - r.mean) * r.inverse_deviation) + (step == 1 ? r.bias[i] : bias);
}

/* weight * n + bias. A NULL bias is 0. */
static void normalize(const float *x, const pg_norm_run *run, float *out) {
    static const float no_bias = 0.0f;
    pg_norm_run r = *run;
    if (!r.bias) r.bias = &no_bias;
    if (!r.step) normalize_by(x, r, out, 0);
    else if (run->bias) normalize_by(x, r, out, 1);
    else normalize_by(x, r, out, 2);
}

/* Adds the sum of g to sums[0], and that of g * n to sums[1]. */
static void norm_sums(const float *dy, const float *x, const pg_norm_run *run, float *sums) {
    const pg_norm_run r = *run;
    floats plain = splat(0.0f), weighted = plain;
    ptrdiff_t i = 0;
    for (; i + LANES <= r.count; i += LANES) {
        const floats g = load(dy + i) * (r.step ? load(r.weight + i) : splat(*r.weight));
        plain += g;
        weighted += g * ((load(x + i) - r.mean) * r.inverse_deviation);
    }
    float plain_total = lane_sum(plain), weighted_total = lane_sum(weighted);
    for (; i < r.count; i++) {
        const float g = dy[i] * r.weight[i * r.step];
        plain_total += g;
        weighted_total += g * ((x[i] - r.mean) * r.inverse_deviation);
    }
    sums[0] += plain_total;
    sums[1] += weighted_total;
}

/* Adds dy * n to each output. */
static void norm_products(const float *dy, const float *x, const pg_norm_run *run, float *out) {
    const pg_norm_run r = *run;
    INDEPENDENT for (ptrdiff_t i = 0; i < r.count; i++) out[i] += dy[i] * ((x[i] - r.mean) * r.inverse_deviation);
}

INLINE void norm_dx_by(const float *dy, const float *x, const pg_norm_run r, float mean_g, float mean_gn, float *out,
                       const int step) {
    const float weight = *r.weight;
    INDEPENDENT for (ptrdiff_t i = 0; i < r.count; i++) {
        const float g = dy[i] * (step ? r.weight[i] : weight), n = (x[i] - r.mean) * r.inverse_deviation;
        out[i] = r.inverse_deviation * ((g - mean_g) - n * mean_gn);
    }
}

/* The input's gradient, given the means of g and of g * n. */
static void norm_dx(const float *dy, const float *x, const pg_norm_run *run, const float *means, float *out) {
    if (run->step) norm_dx_by(dy, x, *run, means[0], means[1], out, 1);
    else norm_dx_by(dy, x, *run, means[0], means[1], out, 0);
}
