/* The only writer of stored tensors: stage, compute in blocks of rows, deliver. */

/* An op while it runs. It is static, to keep the stack small. */
static struct {
    const pg_op *op;
    pg_call call;
    pg_mapping staging[PG_MAX_OPERANDS];
    unsigned measured; /* a bit for each operand whose `staging` is known */
    pg_tensor target;
    pg_encoding how;
    pg_span span;
    pg_mapping mapping;
} pg_now;

static void *pg_in_arena(int32_t offset) { return offset == PG_NONE ? NULL : pg_arena.bytes + offset; }

static pg_tensor pg_tensor_at(int32_t index) {
    const pg_slot *slot = &pg_slots[index];
    /* No op has a target in flash. */
    uint8_t *base = slot->region == PG_ARENA   ? pg_arena.bytes
                    : slot->region == PG_STATE ? pg_state.bytes
                                               : (uint8_t *)(uintptr_t)pg_flash.bytes;
    pg_tensor t;
    t.data = base + slot->data;
    t.scale = slot->scale == PG_NONE ? NULL : (float *)(void *)(base + slot->scale);
    t.zero = slot->zero == PG_NONE ? NULL : (int32_t *)(void *)(base + slot->zero);
    t.size = slot->size;
    t.group = slot->group;
    t.bits = slot->bits;
    t.stored_bits = slot->stored_bits;
    return t;
}

static int pg_flag(int flag) { return (pg_now.op->flags & flag) != 0; }

/* ---- Staging. What returns an int returns 0 for a value that is not finite. ---- */

static void pg_load(const pg_tensor *t, int as_codes, int32_t first, int32_t count, float *staged) {
    if (as_codes) pg_read_codes(t, first, count, staged);
    else pg_read_values(t, first, count, 1.0f, 0, staged);
}

/* Brings an operand that has no symmetric codes of its own to the op's width. */
static int pg_stage_encoded(int index, const pg_tensor *t, int has_codes, int32_t first, int32_t count,
                            float *staged) {
    const pg_tensor codes = {NULL, NULL, NULL, t->size, t->size, pg_now.op->staged_bits, 32};
    const pg_clock *clock = pg_now.call.clock;
    const pg_encoding how = {pg_flag(PG_STAGES_STOCHASTICALLY), 0, 0,
                             pg_noise_key(clock->seed, clock->tick, pg_now.op->stream + 1 + (uint32_t)index)};
    pg_mapping *mapping = &pg_now.staging[index];
    if (!(pg_now.measured >> index & 1)) {
        pg_span span = pg_empty_span;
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

/* Points the call at its block of an operand. */
static int pg_stage(int index) {
    const pg_source *source = &pg_sources[pg_now.op->sources + index];
    const pg_tensor t = pg_tensor_at(source->slot);
    const int32_t first = pg_now.call.first * source->row;
    const int32_t count = source->row ? pg_now.call.rows * source->row : (int32_t)t.size;
    const int has_codes = t.scale && !pg_slots[source->slot].grouped;
    const float factor = index == pg_now.op->summed ? pg_now.call.clock->mean_factor : 1.0f;
    pg_operand *operand = &pg_now.call.operands[index];
    float *staged = pg_in_arena(source->staged);
    if (!source->row && pg_now.call.first) return 1;
    operand->size = (int32_t)t.size;
    operand->values = staged ? staged : (const float *)(const void *)t.data + first;
    operand->scale = staged ? 1.0f : factor;
    if (!staged) return 1;
    if (pg_flag(PG_INTEGER) && (!has_codes || t.zero)) return pg_stage_encoded(index, &t, has_codes, first, count, staged);
    if (pg_now.call.integer) {
        pg_read_codes(&t, first, count, staged);
        operand->scale = *t.scale;
    } else {
        pg_read_values(&t, first, count, factor, 0, staged);
    }
    return 1;
}

/* ---- Computing ---- */

static void pg_scale(const float *values, int32_t count, float factor, int add, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = add ? out[i] + values[i] * factor : values[i] * factor;
}

/* Writes or adds the block of rows at `first`. */
static int pg_compute(int32_t first, float *out, int add) {
    const pg_op *op = pg_now.op;
    pg_call *call = &pg_now.call;
    float *part = pg_in_arena(op->part);
    call->first = first;
    call->rows = pg_least(op->block, op->rows - first);
    for (int index = 0; index < op->source_count; index++)
        if (!pg_stage(index)) return PG_NON_FINITE;
    call->out = part ? part : out;
    call->add = add && !part;
    call->gives_codes = call->integer;
    call->scale = call->operands[0].scale;
    const int status = pg_kernels[op->kernel](call);
    if (status == PG_OK && part) {
        pg_scale(part, op->result_row ? call->rows * op->result_row : call->out_size,
                 call->gives_codes ? call->scale : 1.0f, add, out);
        call->gives_codes = 0;
    }
    return status;
}

/* ---- Delivering ---- */

enum { PG_SETTLE = 1, PG_MEASURE = 2, PG_STORE = 4, PG_STORE_GROUPS = 8 };

/* Turns a piece of the raw result into the values that the target is to hold. */
static void pg_settle(float *values, int32_t first, int32_t count) {
    if (pg_now.call.gives_codes && !pg_flag(PG_TAKES_CODES)) pg_scale(values, count, pg_now.call.scale, 0, values);
    if (pg_flag(PG_ACCUMULATES)) pg_read_values(&pg_now.target, first, count, 1.0f, 1, values);
}

static int pg_all_zero(const float *values, int32_t count) {
    while (count > 0 && values[count - 1] == 0) count--;
    return count == 0;
}

/* Does `tasks` to a piece of the raw result. */
static int pg_deliver(int tasks, float *values, int32_t first, int32_t count) {
    const pg_tensor *t = &pg_now.target;
    if (tasks & PG_SETTLE) pg_settle(values, first, count);
    if (tasks & PG_MEASURE) return pg_widen(&pg_now.span, values, count);
    if (tasks & PG_STORE) pg_write_mapped(t, first, count, values, &pg_now.mapping, &pg_now.how);
    for (int32_t at = 0, some; (tasks & PG_STORE_GROUPS) && at < count; at += some) {
        pg_span span = pg_empty_span;
        some = pg_least((int32_t)t->group, count - at);
        if (pg_flag(PG_SKIPS_ZEROS) && pg_all_zero(values + at, some)) continue;
        pg_settle(values + at, first + at, some);
        if (!pg_widen(&span, values + at, some)) return 0;
        pg_map_values(t, first + at, span, &pg_now.how, &pg_now.mapping);
        pg_write_mapped(t, first + at, some, values + at, &pg_now.mapping, &pg_now.how);
    }
    return 1;
}

/* Computes every block into `out`. With `tasks`, delivers whole units as they come, and carries a
 * partial one to the next block. */
static int pg_sweep(float *out, int add, int tasks) {
    const pg_op *op = pg_now.op;
    for (int32_t first = 0, done = 0, held = 0; first < op->rows; first += pg_now.call.rows) {
        const int status = pg_compute(first, out + held, add);
        if (status != PG_OK) return status;
        held += pg_now.call.rows * op->result_row;
        const int32_t ready = first + pg_now.call.rows == op->rows ? held : held - held % op->unit;
        if (!tasks || !ready) continue;
        if (!pg_deliver(tasks, out, done, ready)) return PG_NON_FINITE;
        done += ready;
        held -= ready;
        memmove(out, out + ready, (size_t)held * sizeof *out);
    }
    return PG_OK;
}

static void pg_begin(const pg_op *op, const pg_clock *clock) {
    pg_call *call = &pg_now.call;
    pg_now.op = op;
    pg_now.measured = 0;
    pg_now.target = pg_tensor_at(op->target);
    pg_now.span = pg_empty_span;
    pg_now.how.stochastic = pg_flag(PG_STOCHASTIC);
    pg_now.how.keep_scale = pg_flag(PG_KEEPS_SCALE);
    pg_now.how.never_zero = pg_flag(PG_NEVER_ZERO);
    pg_now.how.key = pg_noise_key(clock->seed, clock->tick, op->stream);
    call->operand_count = op->source_count;
    call->out_size = (int32_t)pg_now.target.size;
    call->integer = pg_flag(PG_WANTS_CODES);
    call->work = pg_in_arena(op->work);
    call->clock = clock;
    call->stream = op->layer_stream;
}

static int pg_run_op(const pg_op *op, const pg_clock *clock) {
    pg_begin(op, clock);
    const pg_tensor *t = &pg_now.target;
    const int32_t size = (int32_t)t->size;
    float *raw = op->raw == PG_NONE ? (float *)(void *)t->data : pg_in_arena(op->raw);
    int status;
    if (op->route == PG_CLEAR) {
        pg_clear(t);
        return PG_OK;
    }
    if (op->route == PG_DIRECT) {
        status = pg_sweep(raw, pg_flag(PG_ACCUMULATES), 0);
        if (status == PG_OK && pg_now.call.gives_codes && !pg_flag(PG_OPAQUE)) pg_scale(raw, size, pg_now.call.scale, 0, raw);
        return status;
    }

    const int in_groups = op->limit == 0 && pg_slots[op->target].grouped;
    const int tasks = in_groups ? PG_STORE_GROUPS : PG_SETTLE | PG_MEASURE;
    status = pg_sweep(raw, 0, op->route == PG_HELD ? 0 : tasks);
    if (status == PG_OK && op->route == PG_HELD && !pg_deliver(tasks, raw, 0, size)) status = PG_NON_FINITE;
    if (status != PG_OK || in_groups) return status;
    if (op->limit != 0) return pg_span_magnitude(pg_now.span) <= op->limit ? PG_OK : PG_NON_FINITE;

    if (!(pg_flag(PG_TAKES_CODES) && pg_now.call.gives_codes))
        pg_map_values(t, 0, pg_now.span, &pg_now.how, &pg_now.mapping);
    else if (!pg_map_codes(t, pg_now.span, pg_now.call.scale, pg_flag(PG_KEEPS_CODES), &pg_now.how, &pg_now.mapping))
        return PG_NON_FINITE;
    if (op->route == PG_TWO_PASS) return pg_sweep(raw, 0, PG_SETTLE | PG_STORE);
    pg_deliver(PG_STORE, raw, 0, size);
    return PG_OK;
}
