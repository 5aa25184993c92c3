/* The funnel's staging in integer arithmetic. PG_INTEGER is a constant, so other firmware has none of it. */

static void pg_load(const pg_tensor *t, int as_codes, int32_t first, int32_t count, float *staged) {
    if (as_codes) pg_read_codes(t, first, count, staged);
    else pg_read_values(t, first, count, 1.0f, 0, staged);
}

/* Whether the kernel gets this operand as int16, in the first half of its staging. */
static int pg_is_narrowed(int index) { return pg_now.orders->narrows && index < 2; }

PG_APART void pg_read_narrow(const pg_tensor *t, int32_t first, int32_t count, int16_t *out) {
    if (t->stored_bits == 32) {
        const int32_t *codes = (const int32_t *)(const void *)t->data + first;
        PG_FOR_EACH(i, count, out[i] = (int16_t)codes[i]);
    } else if (t->stored_bits == 8) {
        const int8_t *codes = (const int8_t *)t->data + first;
        PG_FOR_EACH(i, count, out[i] = codes[i]);
    } else {
        for (int32_t i = 0; i < count; i++) out[i] = (int16_t)pg_read_code(t, first + i);
    }
}

PG_APART void pg_read_unpacked(const pg_tensor *t, int32_t first, int32_t count, float *out) {
    const int32_t *codes = (const int32_t *)(const void *)t->data + first;
    PG_FOR_EACH(i, count, out[i] = (float)codes[i]);
}

/* Brings an operand that has no symmetric codes of its own to the op's width. */
static int pg_stage_encoded(int index, const pg_tensor *t, int has_codes, int32_t first, int32_t count, float *staged) {
    const pg_tensor codes = {NULL, NULL, NULL, t->size, t->size, pg_now.orders->staged_bits, 32};
    const pg_clock *clock = pg_now.call.clock;
    const pg_encoding how = {pg_now.orders->stages_stochastically,
                             0,
                             0,
                             0,
                             0,
                             pg_noise_key(clock->seed, clock->tick, pg_now.orders->noise + 1 + (uint32_t)index)};
    pg_mapping *mapping = &pg_now.staging[index];
    if (!(pg_now.measured >> index & 1)) {
        pg_span span = PG_EMPTY_SPAN;
        for (int32_t at = 0, piece; at < t->size; at += piece) {
            piece = pg_least(count, (int32_t)t->size - at);
            pg_load(t, has_codes, at, piece, staged);
            if (!pg_widen(&span, staged, piece)) return 0;
        }
        if (!has_codes) pg_map_values(&codes, 0, span, &how, mapping);
        else if (!pg_map_codes(&codes, span, *t->scale, 1, &how, mapping)) return 0;
        pg_now.measured |= 1u << index;
    }
    const float worth = pg_now.call.integer ? 1.0f : mapping->grid.scale;
    pg_load(t, has_codes, first, count, staged);
    for (int32_t i = 0; i < count; i++) {
        const int32_t code = pg_code_for(&codes, first + i, staged[i], mapping, &how);
        const int16_t narrow = (int16_t)code;
        if (pg_is_narrowed(index)) memcpy((int16_t *)(void *)staged + i, &narrow, sizeof narrow);
        else staged[i] = (float)code * worth;
    }
    if (pg_now.call.integer) pg_now.call.operands[index].scale = mapping->grid.scale;
    return 1;
}

static int pg_stage_integer(int index, const pg_tensor *t, int32_t first, int32_t count, float factor, float *staged) {
    const int has_codes = t->scale && !pg_slots[pg_sources[pg_now.op->sources + index].slot].form.grouped;
    const int is_encoded = !has_codes || t->zero;
    if (pg_is_narrowed(index))
        pg_now.call.code_bits[index] = (uint8_t)(is_encoded ? pg_now.orders->staged_bits : t->bits);
    if (is_encoded) return pg_stage_encoded(index, t, has_codes, first, count, staged);
    if (pg_is_narrowed(index)) pg_read_narrow(t, first, count, (int16_t *)(void *)staged);
    else if (t->stored_bits == 32) pg_read_unpacked(t, first, count, staged);
    else pg_read_codes(t, first, count, staged);
    if (pg_now.call.integer) pg_now.call.operands[index].scale = *t->scale;
    else pg_scale(staged, count, *t->scale * factor, 0, staged);
    return 1;
}
