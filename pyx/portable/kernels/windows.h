/* Sliding windows in two axes, for convolutions and pools. A 1-D layer has a height of 1. */
#ifndef PACKGRAD_KERNELS_WINDOWS_H
#define PACKGRAD_KERNELS_WINDOWS_H

#include "sums.h"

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

/* The window whose tap `tap` lies on `position`, or -1. */
static inline int32_t pg_window_reaching(const pg_axis *axis, int32_t position, int32_t tap) {
    const int32_t origin = position + axis->pad - tap * axis->dilation;
    return origin < 0 || origin % axis->stride || origin / axis->stride >= axis->out ? -1 : origin / axis->stride;
}

#endif
