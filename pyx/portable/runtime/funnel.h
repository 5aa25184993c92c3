/* The only writer of stored tensors: stage, compute in blocks of rows, deliver. */

/* An op while it runs. It is static, to keep the stack small. */
static struct {
    const pg_op *op;
    const pg_orders *orders;
    const float *sample; /* the caller's */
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
    /* No op has a target in flash, nor in the caller's sample. */
    uint8_t *base = slot->region == PG_ARENA   ? pg_arena.bytes
                    : slot->region == PG_STATE ? pg_state.bytes
                    : slot->region == PG_FLASH ? (uint8_t *)(uintptr_t)pg_flash.bytes
                                               : (uint8_t *)(uintptr_t)pg_now.sample;
    pg_tensor t;
    t.data = base + slot->data;
    t.scale = slot->form.has_scale ? (float *)(void *)(base + slot->scale) : NULL;
    t.zero = slot->form.has_zero ? (int32_t *)(void *)(base + slot->zero) : NULL;
    t.size = slot->form.size;
    t.group = slot->form.group;
    t.bits = slot->form.bits;
    t.stored_bits = slot->form.stored_bits;
    return t;
}

/* ---- Staging. What returns an int returns 0 for a value that is not finite. ---- */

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

/* Points the call at its block of an operand. */
static int pg_stage(int index) {
    const pg_source *source = &pg_sources[pg_now.op->sources + index];
    const pg_tensor t = pg_tensor_at(source->slot);
    const int32_t first = pg_now.call.first * source->row;
    const int32_t count = source->row ? pg_now.call.rows * source->row : (int32_t)t.size;
    const int has_codes = t.scale && !pg_slots[source->slot].form.grouped;
    const float factor = pg_now.orders->summed >> index & 1 ? pg_now.call.clock->mean_factor : 1.0f;
    pg_operand *operand = &pg_now.call.operands[index];
    float *staged = pg_in_arena(source->staged);
    if (!source->row && pg_now.call.first) return 1;
    operand->size = (int32_t)t.size;
    operand->values = staged ? staged : (const float *)(const void *)t.data + first;
    operand->scale = staged ? 1.0f : factor;
    operand->scales = staged ? NULL : t.scale;
    if (!staged) return 1;
    if (pg_now.orders->integer && (!has_codes || t.zero)) return pg_stage_encoded(index, &t, has_codes, first, count, staged);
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
    const pg_orders *orders = pg_now.orders;
    pg_call *call = &pg_now.call;
    float *part = pg_in_arena(pg_now.op->part);
    call->first = first;
    call->rows = pg_least(orders->block, orders->rows - first);
    for (int index = 0; index < orders->operand_count; index++)
        if (!pg_stage(index)) return PG_NON_FINITE;
    call->out = part ? part : out;
    call->add = add && !part;
    call->gives_codes = call->integer;
    call->scale = call->operands[0].scale;
    const int status = pg_kernels[pg_now.op->kernel](call);
    if (status == PG_OK && part) {
        pg_scale(part, orders->result_row ? call->rows * orders->result_row : call->out_size,
                 call->gives_codes ? call->scale : 1.0f, add, out);
        call->gives_codes = 0;
    }
    return status;
}

/* ---- Delivering ---- */

enum { PG_SETTLE = 1, PG_MEASURE = 2, PG_STORE = 4, PG_STORE_GROUPS = 8, PG_STORE_ON_GRID = 16 };

/* Turns a piece of the raw result into the values that the target is to hold. */
static void pg_settle(float *values, int32_t first, int32_t count) {
    if (pg_now.call.gives_codes && !pg_now.orders->takes_codes) pg_scale(values, count, pg_now.call.scale, 0, values);
    if (pg_now.orders->accumulates) pg_read_values(&pg_now.target, first, count, 1.0f, 1, values);
}

static int pg_all_zero(const float *values, int32_t count) {
    while (count > 0 && values[count - 1] == 0) count--;
    return count == 0;
}

static int pg_measure(pg_span *span, const float *values, int32_t first, int32_t count) {
    if (pg_now.how.reviews) span->at_ends += pg_count_at_ends(&pg_now.target, first, values, count);
    return pg_widen(span, values, count);
}

/* Does `tasks` to a piece of the raw result. */
static int pg_deliver(int tasks, float *values, int32_t first, int32_t count) {
    const pg_tensor *t = &pg_now.target;
    if (tasks & PG_SETTLE) pg_settle(values, first, count);
    if (tasks & PG_STORE_ON_GRID)
        return pg_put_on_grid(values, count, pg_now.orders->grid_scale, pg_now.orders->code_of_zero, t->data + first);
    if (tasks & PG_MEASURE) return pg_measure(&pg_now.span, values, first, count);
    if (tasks & PG_STORE) pg_write_mapped(t, first, count, values, &pg_now.mapping, &pg_now.how);
    for (int32_t at = 0, some; (tasks & PG_STORE_GROUPS) && at < count; at += some) {
        pg_span span = PG_EMPTY_SPAN;
        some = pg_least((int32_t)t->group, count - at);
        if (pg_now.orders->skips_zeros && pg_all_zero(values + at, some)) continue;
        pg_settle(values + at, first + at, some);
        if (!pg_measure(&span, values + at, first + at, some)) return 0;
        pg_map_values(t, first + at, span, &pg_now.how, &pg_now.mapping);
        pg_write_mapped(t, first + at, some, values + at, &pg_now.mapping, &pg_now.how);
    }
    return 1;
}

/* Computes every block into `out`. With `tasks`, delivers whole units as they come, and carries a
 * partial one to the next block. */
static int pg_sweep(float *out, int add, int tasks) {
    const pg_orders *orders = pg_now.orders;
    for (int32_t first = 0, done = 0, held = 0; first < orders->rows; first += pg_now.call.rows) {
        const int status = pg_compute(first, out + held, add);
        if (status != PG_OK) return status;
        held += pg_now.call.rows * orders->result_row;
        const int32_t ready = first + pg_now.call.rows == orders->rows ? held : held - held % orders->unit;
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
    const pg_orders *orders = pg_now.orders = &op->orders;
    pg_now.op = op;
    pg_now.measured = 0;
    pg_now.target = pg_tensor_at(op->target);
    pg_now.span = PG_EMPTY_SPAN;
    pg_now.how.stochastic = orders->stochastic;
    pg_now.how.keep_scale = orders->keeps_scale;
    pg_now.how.never_zero = orders->never_zero;
    pg_now.how.steady = orders->steady;
    pg_now.how.reviews = orders->steady && clock->tick % PG_REVIEW_PERIOD == 0;
    pg_now.how.key = pg_noise_key(clock->seed, clock->tick, orders->stream);
    call->operand_count = orders->operand_count;
    call->out_size = (int32_t)pg_now.target.size;
    call->integer = orders->wants_codes;
    call->work = pg_in_arena(op->work);
    call->clock = clock;
    call->stream = orders->layer_stream;
}

static int pg_run_op(const pg_op *op, const pg_clock *clock) {
    pg_begin(op, clock);
    const pg_orders *orders = &op->orders;
    const pg_tensor *t = &pg_now.target;
    const int32_t size = (int32_t)t->size;
    float *raw = op->raw == PG_NONE ? (float *)(void *)t->data : pg_in_arena(op->raw);
    int status;
    if (orders->route == PG_CLEAR) {
        pg_clear(t);
        return PG_OK;
    }
    if (orders->grid_scale > 0) {
        *t->scale = orders->grid_scale;
        *t->zero = -orders->code_of_zero;
    }
    if (orders->route == PG_DIRECT) {
        status = pg_sweep(raw, orders->accumulates, 0);
        if (status == PG_OK && pg_now.call.gives_codes && !orders->opaque) pg_scale(raw, size, pg_now.call.scale, 0, raw);
        return status;
    }

    const int in_groups = orders->limit == 0 && pg_slots[op->target].form.grouped;
    const int tasks = in_groups ? PG_STORE_GROUPS : PG_SETTLE | (orders->grid_scale > 0 ? PG_STORE_ON_GRID : PG_MEASURE);
    status = pg_sweep(raw, 0, orders->route == PG_HELD ? 0 : tasks);
    if (status == PG_OK && orders->route == PG_HELD && !pg_deliver(tasks, raw, 0, size)) status = PG_NON_FINITE;
    if (status != PG_OK || !(tasks & PG_MEASURE)) return status;
    if (orders->limit != 0) return pg_span_magnitude(pg_now.span) <= orders->limit ? PG_OK : PG_NON_FINITE;

    if (!(orders->takes_codes && pg_now.call.gives_codes))
        pg_map_values(t, 0, pg_now.span, &pg_now.how, &pg_now.mapping);
    else if (!pg_map_codes(t, pg_now.span, pg_now.call.scale, orders->keeps_codes, &pg_now.how, &pg_now.mapping))
        return PG_NON_FINITE;
    if (orders->route == PG_TWO_PASS) return pg_sweep(raw, 0, PG_SETTLE | PG_STORE);
    pg_deliver(PG_STORE, raw, 0, size);
    return PG_OK;
}
