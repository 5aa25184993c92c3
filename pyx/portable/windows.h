/* Sliding windows in two axes, for convolutions and pools. A 1-D layer has a height of 1. */
#ifndef PACKGRAD_WINDOWS_H
#define PACKGRAD_WINDOWS_H

#include "sums.h"

/* Tap k of window o reads position o * stride + k * dilation - pad, if that is inside. */
typedef struct {
    int32_t size, out, kernel, stride, dilation, pad;
} pg_axis;

/* A run of taps or windows: the first of them, how many, and the position that the first reads. */
typedef struct {
    int32_t first, count, start;
} pg_reach;

static inline int32_t pg_ceil_div(int32_t a, int32_t b) { return a <= 0 ? 0 : (a - 1) / b + 1; }

static inline pg_reach pg_inside(int32_t origin, int32_t step, int32_t count, int32_t size) {
    pg_reach reach;
    reach.first = pg_ceil_div(-origin, step);
    reach.count = pg_least(count, pg_ceil_div(size - origin, step)) - reach.first;
    reach.start = reach.count > 0 ? origin + reach.first * step : 0;
    if (reach.count <= 0) reach.first = reach.count = 0;
    return reach;
}

/* The taps of one window that lie inside the input. */
static inline pg_reach pg_taps_inside(const pg_axis *axis, int32_t window) {
    return pg_inside(window * axis->stride - axis->pad, axis->dilation, axis->kernel, axis->size);
}

/* The windows in which one tap lies inside the input. */
static inline pg_reach pg_windows_inside(const pg_axis *axis, int32_t tap) {
    return pg_inside(tap * axis->dilation - axis->pad, axis->stride, axis->out, axis->size);
}

typedef struct {
    pg_axis height, width;
    int32_t group_inputs, group_outputs;
} pg_conv;

static inline pg_conv pg_conv_of(const pg_call *call) {
    pg_conv conv;
    memcpy(&conv, call->ints, sizeof conv);
    return conv;
}

typedef struct {
    pg_axis height, width;
    int32_t channels, adaptive;
    int32_t crowded; /* so many windows share a position that codes need 64-bit sums */
} pg_pool;

static inline pg_pool pg_pool_of(const pg_call *call) {
    pg_pool pool;
    memcpy(&pool, call->ints, sizeof pool);
    return pool;
}

typedef struct {
    pg_reach rows, taps;
    int32_t corner; /* the input element under its first tap inside */
    int32_t row_step, divisor;
} pg_window;

static inline pg_reach pg_pooled(const pg_axis *axis, int adaptive, int32_t window) {
    pg_reach reach = {0, 0, 0};
    if (!adaptive) return pg_taps_inside(axis, window);
    reach.start = (int32_t)((int64_t)window * axis->size / axis->out);
    reach.count = (int32_t)((((int64_t)window + 1) * axis->size - 1) / axis->out) + 1 - reach.start;
    return reach;
}

/* The window of element `index` of a pool's output. */
static inline pg_window pg_window_at(const pg_pool *pool, int32_t index) {
    const int32_t line = index / pool->width.out, channel = line / pool->height.out;
    pg_window w;
    w.rows = pg_pooled(&pool->height, pool->adaptive, line % pool->height.out);
    w.taps = pg_pooled(&pool->width, pool->adaptive, index % pool->width.out);
    w.corner = (channel * pool->height.size + w.rows.start) * pool->width.size + w.taps.start;
    w.row_step = pool->height.dilation * pool->width.size;
    w.divisor = pool->adaptive ? w.rows.count * w.taps.count : pool->height.kernel * pool->width.kernel;
    return w;
}

/* The input element under tap number `tap` of the whole window. */
static inline int32_t pg_under_tap(const pg_pool *pool, const pg_window *w, int32_t tap) {
    return w->corner + (tap / pool->width.kernel - w->rows.first) * w->row_step +
           (tap % pool->width.kernel - w->taps.first) * pool->width.dilation;
}

/* The number of the tap with the largest value. The first of equal maxima wins, and so does NaN. */
static inline int32_t pg_winner(const pg_pool *pool, const pg_window *w, const float *x) {
    int32_t winner = w->rows.first * pool->width.kernel + w->taps.first;
    float best = x[w->corner];
    for (int32_t row = 0; row < w->rows.count; row++)
        for (int32_t tap = 0; tap < w->taps.count; tap++) {
            const float value = x[w->corner + row * w->row_step + tap * pool->width.dilation];
            if (value > best || value != value) {
                best = value;
                winner = (w->rows.first + row) * pool->width.kernel + w->taps.first + tap;
            }
        }
    return winner;
}

/* total / count, rounded half away from zero. */
static inline float pg_rounded_share(int64_t total, int32_t count) {
    return (float)((total + (total < 0 ? -(count / 2) : count / 2)) / count);
}

/* A pool's input gradient is begun, added to element by element, and ended. */
static inline int pg_begin_spreading(const pg_call *call, const pg_pool *pool) {
    const int wide = call->gives_codes && pool->crowded;
    memset(wide ? call->work : (void *)call->out, 0, (size_t)call->out_size * (wide ? 8 : 4));
    return wide;
}

static inline void pg_spread(const pg_call *call, int wide, int32_t index, float value) {
    if (wide) {
        pg_sum sum = pg_resume(call, call->out, index);
        sum.whole += (int32_t)value;
        pg_suspend(call, call->out, index, sum);
    } else {
        call->out[index] += value;
    }
}

static inline void pg_end_spreading(const pg_call *call, int wide) {
    for (int32_t i = 0; wide && i < call->out_size; i++) call->out[i] = (float)pg_resume(call, call->out, i).whole;
}

#endif
