/* Between floats and stored tensors, one element at a time. */
#include "mapping.h"

/* Writes or adds decoded values. `factor` goes into the scale, where there is one. */
static void pg_read_values(const pg_tensor *t, int32_t first, int32_t count, float factor, int add, float *out) {
    for (int32_t i = 0; i < count; i++) {
        const int32_t at = first + i, group = at / (int32_t)t->group;
        const float value = t->scale ? ((float)pg_read_code(t, at) + (t->zero ? (float)t->zero[group] : 0.0f)) *
                                           (t->scale[group] * factor)
                                     : ((const float *)(const void *)t->data)[at] * factor;
        out[i] = add ? out[i] + value : value;
    }
}

/* Writes code plus zero point, for a tensor with one scale. */
static void pg_read_codes(const pg_tensor *t, int32_t first, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = (float)pg_read_code(t, first + i) + (t->zero ? (float)*t->zero : 0.0f);
}

/* Makes `span` cover the values; 0 if one is not finite. */
static int pg_widen(pg_span *span, const float *values, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        if (!pg_is_finite(values[i])) return 0;
        if (values[i] < span->low) span->low = values[i];
        if (values[i] > span->high) span->high = values[i];
    }
    return 1;
}

/* The code that element `index` of `t` gets for `value`. */
static int32_t pg_code_for(const pg_tensor *t, int32_t index, float value, const pg_mapping *mapping,
                           const pg_encoding *how) {
    if (mapping->least > 0 && value < mapping->least) value = mapping->least;
    const float steps = how->steady ? pg_steps_in(value, mapping->divisor) : value * mapping->factor / mapping->divisor;
    const float x = steps - (float)mapping->grid.zero;
    const int32_t code = how->stochastic ? pg_round_stochastic(x, pg_noise(how->key, index)) : pg_round_half_away(x);
    return code < pg_lowest_code(t) ? pg_lowest_code(t) : pg_least(code, pg_highest_code(t));
}

/* Stores elements of one group from `first`. The grid goes in with the group's
 * last element: until then, the codes not yet replaced need the old one. */
static void pg_write_mapped(const pg_tensor *t, int32_t first, int32_t count, const float *values,
                            const pg_mapping *mapping, const pg_encoding *how) {
    const int32_t end = first + count, group = first / (int32_t)t->group;
    int32_t codes[8];
    for (int32_t at = first, some; at < end; at += some) {
        some = pg_least(8 - at % 8, end - at);
        for (int32_t i = 0; i < some; i++) codes[i] = pg_code_for(t, at + i, *values++, mapping, how);
        if (t->stored_bits == 32) memcpy(t->data + 4 * at, codes, (size_t)some * 4);
        else if (at % 8 == 0 && (some == 8 || at + some == t->size)) pg_write_fields(codes, some, t->bits, t->data + at / 8 * t->bits);
        else /* rows can share a byte */
            for (int32_t i = 0; i < some; i++) pg_write_field(codes[i], at + i, t->bits, t->data);
    }
    if (end == t->size || end % t->group == 0) {
        t->scale[group] = mapping->grid.scale;
        if (t->zero) t->zero[group] = mapping->grid.zero;
    }
}
