/* The rules of update_rules.h over arrays. */

/* Without v there is no momentum, and without p the parameter counts as 0. */
INLINE void sgd_over(const float *g, const float *v, const float *p, ptrdiff_t count, const pg_sgd c, float *out,
                     const int descends, const int has_v, const int has_p) {
    INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) {
        const float weight = has_p ? p[i] : 0.0f, velocity = pg_sgd_velocity(&c, weight, g[i], has_v ? v[i] : 0.0f);
        out[i] = descends ? weight - c.lr * velocity : velocity;
    }
}

static void sgd_velocity(const float *g, const float *v, const float *p, ptrdiff_t count, const pg_sgd *c, float *out) {
    if (p) sgd_over(g, v, p, count, *c, out, 0, 1, 1);
    else sgd_over(g, v, p, count, *c, out, 0, 1, 0);
}

/* The whole step at once. */
static void sgd_weights(const float *g, const float *v, const float *p, ptrdiff_t count, const pg_sgd *c, float *out) {
    if (v && p) sgd_over(g, v, p, count, *c, out, 1, 1, 1);
    else if (v) sgd_over(g, v, p, count, *c, out, 1, 1, 0);
    else if (p) sgd_over(g, v, p, count, *c, out, 1, 0, 1);
    else sgd_over(g, v, p, count, *c, out, 1, 0, 0);
}

static void descend(const float *p, const float *v, ptrdiff_t count, float lr, float *out) {
    INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = p[i] - lr * v[i];
}

static void adam_first(const float *g, const float *m, ptrdiff_t count, const pg_adam *rule, float *out) {
    const pg_adam c = *rule;
    INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = pg_adam_first(&c, g[i], m[i]);
}

static void adam_second(const float *g, const float *v, ptrdiff_t count, const pg_adam *rule, float *out) {
    const pg_adam c = *rule;
    if (c.packed) {
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = sqrtf(pg_adam_second(&c, g[i], v[i]));
    } else {
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = pg_adam_second(&c, g[i], v[i]);
    }
}

static void adam_weights(const float *p, const float *g, const float *m, const float *v, ptrdiff_t count,
                         const pg_adam *rule, float *out) {
    const pg_adam c = *rule;
    INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = pg_adam_weight(&c, p[i], g[i], m[i], v[i]);
}
