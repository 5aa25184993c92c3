/* The caller's sample, where it is not floats in the model's order. It is converted into the arena if
 * the plan has a float sample there. Otherwise the funnel stages it as it does a packed wire. */

static const packgrad_reading *pg_readings;
/* The sample's slot points here, for its data and its scale alike. That tells it from other slots. */
static const float pg_readings_mark = 1.0f;

static int pg_is_readings(const pg_tensor *t) {
    return !PG_PLAIN_READINGS && (const void *)t->data == (const void *)&pg_readings_mark;
}

static inline float pg_worth_of(const packgrad_reading *place) {
    packgrad_reading reading;
    memcpy(&reading, place, sizeof reading); /* it may lie in the arena */
#ifdef PACKGRAD_INPUT_SCALE
    return (float)(reading - PACKGRAD_INPUT_ZERO_POINT) * PACKGRAD_INPUT_SCALE;
#else
    return (float)reading;
#endif
}

/* Writes or adds what elements of the sample are worth. They count in the model's order. */
static void pg_read_readings(int32_t first, int32_t count, int add, float *out) {
    enum { STRIDE = PG_TURNED_READINGS ? PACKGRAD_INPUT_CHANNELS : 1 };
    int32_t at = first % (PACKGRAD_INPUT_SIZE / STRIDE) * STRIDE + first / (PACKGRAD_INPUT_SIZE / STRIDE);
    if (STRIDE == 1 && !add) {
        const packgrad_reading *const run = pg_readings + first;
        PG_FOR_EACH(i, count, out[i] = pg_worth_of(run + i));
        return;
    }
    for (int32_t i = 0; i < count; i++, at += STRIDE) {
        if (at >= PACKGRAD_INPUT_SIZE) at -= PACKGRAD_INPUT_SIZE - 1; /* to the next channel */
        const float value = pg_worth_of(pg_readings + at);
        out[i] = add ? out[i] + value : value;
    }
}
