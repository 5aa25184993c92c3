/* The calls that train and predict. */

#ifdef PACKGRAD_PROBES
static packgrad_probe_writer pg_probe_writer;
static void *pg_probe_context;

void packgrad_set_probe_writer(packgrad_probe_writer writer, void *context) {
    pg_probe_writer = writer;
    pg_probe_context = context;
}

static void pg_report_probes(int32_t after) {
    for (const pg_probe *probe = pg_probes; pg_probe_writer && probe->name; probe++) {
        if (probe->after != after) continue;
        const pg_tensor t = pg_tensor_at(probe->slot);
        float values[8];
        for (int32_t first = 0; first < t.size; first += 8) {
            const int32_t count = pg_least(8, (int32_t)t.size - first);
            pg_read_values(&t, first, count, 1.0f, 0, values);
            pg_probe_writer(pg_probe_context, probe->name, probe->shape, (size_t)first, values, (size_t)count);
        }
    }
}
#else
static void pg_report_probes(int32_t after) { (void)after; }
#endif

static int pg_run_part(int32_t first, int32_t end, pg_clock clock) {
    const float lr = clock.lr;
    for (int32_t index = first, count; index < end;) {
        clock.lr = pg_ops[index].orders.lr_factor != 0 ? lr * pg_ops[index].orders.lr_factor : lr;
        const int status = pg_run_ops(&pg_ops[index], &clock, &count);
        if (status != PG_OK) return status == PG_NON_FINITE ? PACKGRAD_DIVERGED : PACKGRAD_KERNEL_FAILED;
        while (count--) pg_report_probes(index++);
    }
    return PACKGRAD_OK;
}

static int pg_run_tape(const pg_tape *tape, pg_clock clock) { return pg_run_part(tape->first, tape->end, clock); }

static float *pg_floats_at(int32_t slot) { return (float *)(void *)pg_tensor_at(slot).data; }

static int pg_are_finite(const float *values, int32_t count) {
    for (int32_t i = 0; i < count; i++)
        if (!pg_is_finite(values[i])) return 0;
    return 1;
}

static int pg_take_input(int32_t slot, const packgrad_reading *x) {
    if (!x || (!PG_WHOLE_READINGS && !pg_are_finite((const float *)(const void *)x, PACKGRAD_INPUT_SIZE))) return 0;
    if (!PG_PLAIN_READINGS) pg_readings = x;
    if (pg_slots[slot].region == PG_SAMPLE) pg_now.sample = PG_PLAIN_READINGS ? (const void *)x : &pg_readings_mark;
    else if (PG_PLAIN_READINGS) memcpy(pg_floats_at(slot), x, PACKGRAD_INPUT_SIZE * sizeof *x);
    else pg_read_readings(0, PACKGRAD_INPUT_SIZE, 0, pg_floats_at(slot));
    return 1;
}

#if PACKGRAD_INPUT_IN_ARENA
packgrad_reading *packgrad_input(void) { return (packgrad_reading *)(void *)pg_arena.bytes; }
#endif

/* For classes, it must be one-hot or else probabilities. */
static int pg_is_target(const float *target) {
    float total = 0.0f;
    if (!target || !pg_are_finite(target, PACKGRAD_OUTPUT_SIZE)) return 0;
    for (int32_t i = 0; (PG_NEEDS_CLASSES || PG_BINARY) && i < PACKGRAD_OUTPUT_SIZE; i++) {
        if (target[i] < 0 || (PG_BINARY && target[i] > 1)) return 0;
        total += target[i];
    }
    return !PG_NEEDS_CLASSES || fabsf(total - 1.0f) <= 1e-3f;
}

static float pg_weight_in(const pg_tape *tape) { return tape->weight == PG_NONE ? 1.0f : *pg_floats_at(tape->weight); }

/* Copies the statistics to their backup before a batch, or back from it if the batch has failed. */
static void pg_copy_statistics(int to_backup) {
    uint8_t *kept = pg_backup;
    for (const int32_t *slot = pg_statistics; *slot != PG_NONE; slot++) {
        const pg_tensor t = pg_tensor_at(*slot);
        const size_t bytes = (size_t)t.size * sizeof(float);
        memcpy(to_backup ? kept : t.data, to_backup ? t.data : kept, bytes);
        kept += bytes;
    }
    pg_backup_taken = (uint8_t)to_backup;
}

static int pg_drop_batch(int status) {
    if (pg_backup_taken) pg_copy_statistics(0);
    for (int32_t index = pg_update.first; index < pg_update.end; index++)
        if (pg_ops[index].orders.route == PG_CLEAR) {
            const pg_tensor gradient = pg_tensor_at(pg_ops[index].target);
            pg_clear(&gradient);
        }
    pg_counters.pending = 0;
    pg_forget_batch(&pg_counters.guard);
    return status;
}

void packgrad_drop_gradients(void) {
    pg_start();
    pg_drop_batch(PACKGRAD_OK);
}

static int pg_is_rate(float lr) { return lr >= 0 && pg_is_finite(lr); }

/* In an online export this updates the weights too, and leaves a step only its counting. */
static int pg_run_sample(const pg_tape *tape, float lr) {
    const pg_clock clock = {PG_SEED, pg_counters.samples + pg_counters.pending, lr, 1.0f, 1};
    if (!pg_backup_taken) pg_copy_statistics(1);
    if (tape == &pg_training) pg_report_probes(PG_NONE);
    int status = pg_run_part(tape->first, tape->guarded, clock);
    if (status == PACKGRAD_OK && pg_rule.share > 0) {
        const float error = tape->error == PG_NONE ? 0.0f : *pg_floats_at(tape->error);
        pg_note_loss(&pg_rule, &pg_counters.guard, *pg_floats_at(tape->result), error);
    }
    if (PG_ONLINE && status == PACKGRAD_OK) {
        pg_blending.step = (pg_step){.samples = 1, .per_sample = 1};
        pg_judge_step(&pg_rule, &pg_counters.guard, &pg_blending.step, lr);
        status = pg_run_part(tape->guarded, tape->end, clock);
    }
    if (status != PACKGRAD_OK) return pg_drop_batch(status);
    pg_counters.pending++;
    return PACKGRAD_OK;
}

/* A class's weight would cancel in the mean of a `single` sample, so that is not divided by it. */
static int pg_take_sample(const packgrad_reading *x, const float *target, float lr, float *loss, int single) {
    pg_start();
    if ((PG_NEEDS_TARGETS && !pg_is_target(target)) || !pg_take_input(pg_training.x, x)) return PACKGRAD_BAD_ARGUMENT;
    if (PG_NEEDS_TARGETS) memcpy(pg_floats_at(pg_training.target), target, PACKGRAD_OUTPUT_SIZE * sizeof *target);
    const int status = pg_run_sample(&pg_training, lr);
    if (status != PACKGRAD_OK || !loss) return status;
    const float weight = pg_weight_in(&pg_training);
    *loss = *pg_floats_at(pg_training.result) / (single || weight == 0 ? 1.0f : weight);
    return PACKGRAD_OK;
}

/* Measures the stored gradients, and sets the clock by what the guard lets through. */
PG_APART int pg_bound_step(pg_step *step, pg_clock *clock) {
    const int status = pg_run_tape(&pg_clipping, *clock);
    if (status != PACKGRAD_OK) return status;
    const pg_squares squares = {pg_floats_at(pg_clipping.result)[0], pg_floats_at(pg_clipping.result)[1], 0};
    const double mean_factor = (double)clock->mean_factor;
    pg_now.small_gradients = squares.large == 0;
    step->squares = pg_total_of_squares(&squares) * mean_factor * mean_factor;
    pg_judge_step(&pg_rule, &pg_counters.guard, step, clock->lr);
    clock->mean_factor = (float)(mean_factor * pg_step_factor(&pg_rule, step, clock->lr));
    clock->samples = pg_ordinary_samples(step);
    return PACKGRAD_OK;
}

static int pg_take_step(float lr, int single) {
    pg_clock clock = {PG_SEED, pg_counters.steps, lr, 1.0f / (float)(pg_counters.pending * PG_MEAN_SIZE), 1};
    const float batch_weight = single || pg_update.weight == PG_NONE ? 0.0f : *pg_floats_at(pg_update.weight);
    if (batch_weight > 0) clock.mean_factor = 1 / batch_weight;
    pg_step step = {.samples = (float)pg_counters.pending, .per_sample = clock.mean_factor * PG_MEAN_SIZE};
    int status = pg_clipping.end > pg_clipping.first ? pg_bound_step(&step, &clock) : PACKGRAD_OK;
    /* The tape checks every parameter before it writes the first. */
    if (status == PACKGRAD_OK) status = pg_run_tape(&pg_update, clock);
    if (status != PACKGRAD_OK) return pg_drop_batch(status);
    pg_end_step(&pg_rule, &pg_counters.guard, PG_ONLINE ? &pg_blending.step : &step, lr);
    pg_backup_taken = 0;
    pg_counters.steps++;
    pg_counters.samples += pg_counters.pending;
    pg_counters.pending = 0;
    return PACKGRAD_OK;
}

int packgrad_learn(const packgrad_reading *x, const float *target, float lr, float *loss) {
    if (!pg_is_rate(lr)) return PACKGRAD_BAD_ARGUMENT;
    const int status = pg_take_sample(x, target, lr, loss, 1);
    return status == PACKGRAD_OK ? pg_take_step(lr, 1) : status;
}

int packgrad_backward(const packgrad_reading *x, const float *target, float *loss) {
    return PG_ONLINE ? PACKGRAD_ONLY_LEARNS : pg_take_sample(x, target, 0.0f, loss, 0);
}

int packgrad_step(float lr) {
    if (PG_ONLINE) return PACKGRAD_ONLY_LEARNS;
    if (!pg_is_rate(lr)) return PACKGRAD_BAD_ARGUMENT;
    pg_start();
    return pg_counters.pending ? pg_take_step(lr, 0) : PACKGRAD_NO_SAMPLES;
}

/* Until then, an int8 model's output keeps the fixed grid that it was exported with. */
static int pg_has_learned(void) {
    pg_start();
    return pg_counters.samples + pg_counters.pending != PG_EXPORTED_SAMPLES;
}

static int pg_infer(const pg_tape *tape, const packgrad_reading *x, float *out, int32_t count) {
    const pg_clock clock = {0, 0, 0.0f, 1.0f, 1};
    if (!out || !pg_take_input(tape->x, x)) return PACKGRAD_BAD_ARGUMENT;
    const int status = pg_run_tape(tape, clock);
    if (status != PACKGRAD_OK) return status;
    if (!pg_are_finite(pg_floats_at(tape->result), count)) return PACKGRAD_DIVERGED;
    memcpy(out, pg_floats_at(tape->result), (size_t)count * sizeof *out);
    return PACKGRAD_OK;
}

int packgrad_predict(const packgrad_reading *x, float *out) {
    return pg_infer(pg_has_learned() ? &pg_inference : &pg_first_inference, x, out, PACKGRAD_OUTPUT_SIZE);
}
