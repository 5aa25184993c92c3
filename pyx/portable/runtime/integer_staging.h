/* The funnel's staging in integer arithmetic. PG_INTEGER is a constant, so other firmware has none of it. */

static void pg_load(const pg_tensor *t, int as_codes, int32_t first, int32_t count, float *staged) {
    if (as_codes) pg_read_codes(t, first, count, staged);
    else pg_read_values(t, first, count, 1.0f, 0, staged);
}

/* Brings an operand that has no symmetric codes of its own to the op's width. */
static int pg_stage_encoded(int index, const pg_tensor *t, int has_codes, int32_t first, int32_t count,
                            float *staged) {
    const pg_tensor codes = {NULL, NULL, NULL, t->size, t->size, pg_now.orders->staged_bits, 32};
    const pg_clock *clock = pg_now.call.clock;
    const pg_encoding how = {pg_now.orders->stages_stochastically, 0, 0, 0, 0,
                             pg_noise_key(clock->seed, clock->tick, pg_now.orders->stream + 1 + (uint32_t)index)};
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
    for (int32_t i = 0; i < count; i++) staged[i] = (float)pg_code_for(&codes, first + i, staged[i], mapping, &how) * worth;
    if (pg_now.call.integer) pg_now.call.operands[index].scale = mapping->grid.scale;
    return 1;
}

static int pg_stage_integer(int index, const pg_tensor *t, int32_t first, int32_t count, float factor, float *staged) {
    const int has_codes = t->scale && !pg_slots[pg_sources[pg_now.op->sources + index].slot].form.grouped;
    if (!has_codes || t->zero) return pg_stage_encoded(index, t, has_codes, first, count, staged);
    if (pg_now.call.integer) {
        pg_read_codes(t, first, count, staged);
        pg_now.call.operands[index].scale = *t->scale;
    } else {
        pg_read_values(t, first, count, factor, 0, staged);
    }
    return 1;
}
