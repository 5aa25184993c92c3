/* The recurrence of a GRU or an LSTM over a whole sequence, in one direction.
 *
 * A step's gates are rows of `hidden` values after their sigmoid or tanh: reset, update and new for a
 * GRU, and input, forget, cell and output for an LSTM. Its memory is an LSTM's cell state, or a GRU's
 * output. Memories and outputs follow from the gates without a weight, so only the gates are kept.
 *
 * Indices into the gates are intptr_t. Under Python's -fwrapv, a sum of int32_t keeps a loop from being vectorized. */
#ifndef PACKGRAD_KERNELS_RECURRENT_H
#define PACKGRAD_KERNELS_RECURRENT_H

#include "products.h"

/* For each step: its output, or the output or the memory that it starts from. */
enum { PG_OUTPUTS, PG_EARLIER_OUTPUTS, PG_EARLIER_MEMORIES };

typedef struct {
    int32_t steps, hidden;
    int32_t directions; /* that lie side by side in the outputs, or in their gradient */
    int lstm, reverse, has_bias, gives;
    float clip; /* if not 0, the largest magnitude of a memory */
} pg_recurrent;

/* The inner loops, for which the workstation has vector code. A weight has rows of `width` elements. */
typedef struct {
    const float *(*view)(const void *call, int operand, int32_t at);
    /* out[r] = weight[first + r] . x */
    void (*dots)(const void *call, int weight, int32_t first, int32_t rows, int32_t width, const float *x, float *out);
    /* out += factors[r] * weight[r], for each row */
    void (*mix)(const void *call, int weight, int32_t rows, int32_t width, const float *factors, float *out);
    void (*sigmoids)(const float *x, int32_t count, float *out);
    void (*tanhs)(const float *x, int32_t count, float *out);
} pg_step_loops;

static inline int32_t pg_gate_count(const pg_recurrent *shape) { return (shape->lstm ? 4 : 3) * shape->hidden; }
static inline int32_t pg_time_of(const pg_recurrent *shape, int reverse, int32_t step) {
    return reverse ? shape->steps - 1 - step : step;
}

static inline void pg_add_onto(float *restrict sums, const float *restrict x, int32_t count) {
    for (int32_t i = 0; i < count; i++) sums[i] += x[i];
}

static inline void pg_advance_memory(const pg_recurrent *shape, const float *restrict gates, float *restrict memory) {
    const int32_t n = shape->hidden;
    const float *keep = gates + n, *fresh = gates + 2 * n;
    if (shape->lstm)
        for (int32_t i = 0; i < n; i++) memory[i] = keep[i] * memory[i] + gates[i] * fresh[i];
    else
        for (int32_t i = 0; i < n; i++) memory[i] = keep[i] * (memory[i] - fresh[i]) + fresh[i];
    const float clip = shape->clip;
    if (clip > 0)
        for (int32_t i = 0; i < n; i++) {
            const float capped = memory[i] > clip ? clip : memory[i];
            memory[i] = capped < -clip ? -clip : capped;
        }
}

static inline void pg_step_output(const pg_step_loops *loops, const pg_recurrent *shape, const float *gates,
                                  const float *memory, float *out) {
    const int32_t n = shape->hidden;
    if (shape->lstm) {
        loops->tanhs(memory, n, out);
        for (intptr_t i = 0; i < n; i++) out[i] *= gates[3 * n + i];
    } else {
        memcpy(out, memory, (size_t)n * sizeof *out);
    }
}

/* (the input's share of the gates, weight[, bias]). `work` holds a step's gates and two rows more. */
static inline void pg_run_gates(const pg_step_loops *loops, const void *call, const pg_recurrent *shape, float *work,
                                float *out) {
    const int32_t n = shape->hidden, count = pg_gate_count(shape);
    float *output = work, *memory = work + n, *sums = work + 2 * n;
    pg_fill(work, 2 * n, 0.0f);
    for (int32_t step = 0; step < shape->steps; step++) {
        const int32_t at = pg_time_of(shape, shape->reverse, step) * count;
        const float *given = loops->view(call, 0, at);
        float *gates = out + at;
        loops->dots(call, 1, 0, count, n, output, sums);
        if (shape->has_bias) pg_add_onto(sums, loops->view(call, 2, 0), count);
        pg_add_onto(sums, given, shape->lstm ? count : 2 * n);
        loops->sigmoids(sums, 2 * n, gates);
        if (shape->lstm) loops->sigmoids(sums + 3 * n, n, gates + 3 * n);
        else
            for (intptr_t i = 0; i < n; i++) sums[2 * n + i] = given[2 * n + i] + gates[i] * sums[2 * n + i];
        loops->tanhs(sums + 2 * n, n, gates + 2 * n);
        pg_advance_memory(shape, gates, memory);
        pg_step_output(loops, shape, gates, memory, output);
    }
}

/* (the gates of each direction). `memory` is one row of scratch. */
static inline void pg_run_states(const pg_step_loops *loops, const void *call, const pg_recurrent *shape, float *memory,
                                 float *out) {
    const int32_t n = shape->hidden, width = shape->directions * n, late = shape->gives != PG_OUTPUTS;
    for (int direction = 0; direction < shape->directions; direction++, out += n) {
        const int reverse = shape->reverse || direction;
        pg_fill(memory, n, 0.0f);
        if (late) pg_fill(out + pg_time_of(shape, reverse, 0) * width, n, 0.0f);
        for (int32_t step = 0; step + late < shape->steps; step++) {
            const float *gates = loops->view(call, direction, pg_time_of(shape, reverse, step) * pg_gate_count(shape));
            float *row = out + pg_time_of(shape, reverse, step + late) * width;
            pg_advance_memory(shape, gates, memory);
            if (shape->gives == PG_EARLIER_MEMORIES) memcpy(row, memory, (size_t)n * sizeof *row);
            else pg_step_output(loops, shape, gates, memory, row);
        }
    }
}

/* `squashed` is the tanh of the step's memory. `d_memory` moves on to the step before. */
static inline void pg_lstm_slopes(const pg_recurrent *shape, const float *restrict gates, const float *restrict earlier,
                                  const float *restrict squashed, const float *restrict d_output,
                                  float *restrict d_memory, float *restrict d_sums) {
    const int32_t n = shape->hidden;
    const float clip = shape->clip;
    for (intptr_t i = 0; i < n; i++) {
        const float output = gates[3 * n + i];
        d_memory[i] += d_output[i] * output * (1.0f - squashed[i] * squashed[i]);
        d_sums[3 * n + i] = d_output[i] * squashed[i] * output * (1.0f - output);
    }
    if (clip > 0)
        for (intptr_t i = 0; i < n; i++)
            d_memory[i] = fabsf(gates[n + i] * earlier[i] + gates[i] * gates[2 * n + i]) > clip ? 0.0f : d_memory[i];
    for (intptr_t i = 0; i < n; i++) {
        const float input = gates[i], forget = gates[n + i], cell = gates[2 * n + i], slope = d_memory[i];
        d_sums[i] = slope * cell * input * (1.0f - input);
        d_sums[n + i] = slope * earlier[i] * forget * (1.0f - forget);
        d_sums[2 * n + i] = slope * input * (1.0f - cell * cell);
        d_memory[i] = slope * forget;
    }
}

/* `share` comes as what the reset gate multiplied, and leaves as the gradient at the new gate's tanh. */
static inline void pg_gru_slopes(int32_t n, const float *restrict gates, const float *restrict earlier,
                                 float *restrict share, float *restrict d_output, float *restrict d_sums) {
    for (intptr_t i = 0; i < n; i++) {
        const float reset = gates[i], update = gates[n + i], fresh = gates[2 * n + i];
        const float renewed = d_output[i] * (1.0f - update), slope = renewed * (1.0f - fresh * fresh);
        d_sums[i] = slope * share[i] * reset * (1.0f - reset);
        d_sums[n + i] = renewed * (earlier[i] - fresh) * update;
        d_sums[2 * n + i] = slope * reset;
        share[i] = slope;
        d_output[i] *= update;
    }
}

/* (dy, gates, earlier memories, weight[, a GRU's bias]): the gradient of the input's share of the gates.
 * `work` holds a step's gates and three rows more. */
static inline void pg_run_gates_grad(const pg_step_loops *loops, const void *call, const pg_recurrent *shape,
                                     float *work, float *out) {
    const int32_t n = shape->hidden, count = pg_gate_count(shape);
    float *d_output = work, *d_memory = work + n, *row = work + 2 * n, *d_sums = work + 3 * n;
    pg_fill(work, 2 * n, 0.0f);
    for (int32_t step = shape->steps - 1; step >= 0; step--) {
        const int32_t t = pg_time_of(shape, shape->reverse, step);
        const float *gates = loops->view(call, 1, t * count), *earlier = loops->view(call, 2, t * n);
        pg_add_onto(d_output, loops->view(call, 0, (t * shape->directions + shape->reverse) * n), n);
        if (shape->lstm) {
            memcpy(row, earlier, (size_t)n * sizeof *row);
            pg_advance_memory(shape, gates, row);
            loops->tanhs(row, n, row);
            pg_lstm_slopes(shape, gates, earlier, row, d_output, d_memory, d_sums);
            pg_fill(d_output, n, 0.0f);
        } else {
            loops->dots(call, 3, 2 * n, n, n, earlier, row);
            if (shape->has_bias) pg_add_onto(row, loops->view(call, 4, 2 * n), n);
            pg_gru_slopes(n, gates, earlier, row, d_output, d_sums);
        }
        memcpy(out + t * count, d_sums, (size_t)count * sizeof *out);
        if (!shape->lstm) memcpy(out + t * count + 2 * n, row, (size_t)n * sizeof *out);
        if (step) loops->mix(call, 3, count, n, d_sums, d_output);
    }
}

/* (a GRU's result of the above, its reset gates): the gradient of the earlier output's share. */
static inline void pg_run_reset_grad(const float *d_sums, const float *resets, int32_t steps, int32_t n, float *out) {
    if (out != d_sums) memcpy(out, d_sums, (size_t)(3 * n * steps) * sizeof *out);
    for (; steps > 0; steps--, out += 3 * n, resets += n)
        for (intptr_t i = 0; i < n; i++) out[2 * n + i] *= resets[i];
}

/* ---- On a device. A peephole shows one row of a weight, or one step of a sequence. ---- */

static inline const float *pg_step_view(const void *call, int operand, int32_t at) {
    return pg_view(call, operand, at);
}

static inline void pg_step_dots(const void *call, int weight, int32_t first, int32_t rows, int32_t width,
                                const float *x, float *out) {
    int32_t r = 0;
    if (!((const pg_call *)call)->operands[weight].width)
        for (; r + PG_LANES <= rows; r += PG_LANES)
            pg_four_dots(pg_view(call, weight, (first + r) * width), x, width, out + r);
    for (; r < rows; r++) out[r] = pg_add_dot(0.0f, pg_view(call, weight, (first + r) * width), 1, x, 1, width);
}

static inline void pg_step_mix(const void *call, int weight, int32_t rows, int32_t width, const float *factors,
                               float *out) {
    const int32_t some = ((const pg_call *)call)->operands[weight].width ? 1 : rows;
    for (int32_t r = 0; r < rows; r += some)
        pg_add_rows(out, factors + r, 1, pg_view(call, weight, r * width), some, width);
}

static inline void pg_step_sigmoids(const float *x, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = 1.0f / (1.0f + expf(-x[i]));
}

static inline void pg_step_tanhs(const float *x, int32_t count, float *out) {
    for (int32_t i = 0; i < count; i++) out[i] = tanhf(x[i]);
}

static inline const pg_step_loops *pg_portable_loops(void) {
    static const pg_step_loops loops = {pg_step_view, pg_step_dots, pg_step_mix, pg_step_sigmoids, pg_step_tanhs};
    return &loops;
}

static inline int pg_gates(pg_call *call, const pg_recurrent *shape) {
    pg_run_gates(pg_portable_loops(), call, shape, call->work, call->out);
    return PG_OK;
}

static inline int pg_states(pg_call *call, const pg_recurrent *shape) {
    pg_run_states(pg_portable_loops(), call, shape, call->work, call->out);
    return PG_OK;
}

static inline int pg_gates_grad(pg_call *call, const pg_recurrent *shape) {
    pg_run_gates_grad(pg_portable_loops(), call, shape, call->work, call->out);
    return PG_OK;
}

static inline int pg_reset_grad(pg_call *call, const pg_recurrent *shape) {
    pg_run_reset_grad(call->operands[0].values, call->operands[1].values, call->rows, shape->hidden, call->out);
    return PG_OK;
}

#endif
