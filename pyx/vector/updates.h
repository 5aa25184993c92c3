/* The rules of update_rules.h over arrays. */

static void sgd_velocity(const float *p, const float *g, const float *v, ptrdiff_t count, const pg_sgd *rule,
                         float *out) {
    const pg_sgd c = *rule;
    INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = pg_sgd_velocity(&c, p[i], g[i], v[i]);
}

/* The whole step at once. Without momentum, v is NULL. */
static void sgd_weights(const float *p, const float *g, const float *v, ptrdiff_t count, const pg_sgd *rule,
                        float *out) {
    const pg_sgd c = *rule;
    if (v) {
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = p[i] - c.lr * pg_sgd_velocity(&c, p[i], g[i], v[i]);
    } else {
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) out[i] = p[i] - c.lr * pg_sgd_velocity(&c, p[i], g[i], 0.0f);
    }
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
