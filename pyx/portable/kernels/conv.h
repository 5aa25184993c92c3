/* Convolutions in float. A row is one output channel.
 *
 * Four rows or more of one group share patches, which pass through a panel in scratch. Fewer rows,
 * as in a depthwise convolution, take the weight tap by tap, and need no scratch. */
#ifndef PACKGRAD_KERNELS_CONV_H
#define PACKGRAD_KERNELS_CONV_H

#include "patches.h"

/* How deep a panel may be, or 0 if these rows go without. `_panel_bytes` of conv.pyx declares the scratch. */
PG_INLINE int32_t pg_panel_room(const pg_call *call, int32_t rows) {
    return !call->work || rows < PG_LANES ? 0 : 8 * pg_least(rows, 8);
}

/* How many rows from `row` to `end` belong to one group. */
PG_INLINE int32_t pg_rows_of_group(const pg_conv *c, int32_t row, int32_t end) {
    return pg_least(end - row, c->group_outputs - row % c->group_outputs);
}

/* How many groups from `row` on go tap by tap together, so that where a tap lies is found once. */
PG_INLINE int32_t pg_groups_together(const pg_call *call, const pg_conv *c, int32_t row, int32_t end) {
    return c->group_outputs == 1 && !call->peep ? end - row : 1;
}

PG_INLINE void pg_start_planes(const pg_call *call, int32_t first, int32_t count, int32_t size, float *out) {
    const pg_operand *bias = pg_optional(call, 2);
    for (int32_t i = 0; i < count; i++) pg_fill(out + i * size, size, bias ? bias->values[first + i] : 0.0f);
}

/* ---- Forward. Every way adds the products of a window in the order of the weight. ---- */

PG_INLINE void pg_filter_in_panels(const pg_conv *c, const float *x, const float *weight, int32_t rows, float *out,
                                   float *work, int32_t room) {
    const int32_t row = pg_conv_row(c), windows = pg_conv_out_size(c);
    const pg_runs in_place = {c->group_inputs, c->width.kernel, 1, pg_conv_in_size(c) - c->width.kernel, 0};
    pg_corners corners;
    for (int32_t window = 0; window < windows; window += PG_LANES) {
        pg_find_corners(c, window, window, windows, &corners);
        /* Reading in place costs a little for each run, and a panel pays only if many rows share it. */
        if (rows <= 2 * PG_LANES * c->width.kernel && pg_lie_abreast(c, &corners)) {
            const float *corner = x + corners.line[0] * c->width.size + corners.column[0];
            pg_add_product_in_runs(&in_place, corner, weight, row, rows, out + window, windows);
            continue;
        }
        for (int32_t k = 0; k < row; k += room) {
            const pg_panel panel = {work, pg_least(room, row - k), pg_least(PG_LANES, windows - window)};
            pg_gather_patches(c, &corners, k, &panel, x);
            pg_add_panel_product(&panel, weight + k, row, rows, out + window, windows);
        }
    }
}

PG_INLINE void pg_filter_by_taps(const pg_conv *c, const float *x, const float *weight, int32_t groups, float *out) {
    const int32_t row = pg_conv_row(c), inputs = c->group_inputs * pg_conv_in_size(c), windows = pg_conv_out_size(c);
    pg_overlap overlap;
    for (int32_t channel = 0; channel < c->group_inputs; channel++, x += pg_conv_in_size(c))
        for (int32_t tap = 0; tap < pg_conv_taps(c); tap++, weight++) {
            pg_find_overlap(c, tap, &overlap);
            for (int32_t g = 0; g < groups; g++)
                pg_add_overlap(&overlap, out + g * windows, &overlap.out, weight[g * row], x + g * inputs, &overlap.in);
        }
}

PG_APART void pg_filter_by_windows(const pg_conv *c, const float *x, const float *weight, float *out) {
    for (int32_t window = 0; window < pg_conv_out_size(c); window++) {
        const pg_reach down = pg_taps_inside(&c->height, window / c->width.out);
        const pg_reach across = pg_taps_inside(&c->width, window % c->width.out);
        const float *corner = x + down.start * c->width.size + across.start;
        const float *taps = weight + down.first * c->width.kernel + across.first;
        float sum = out[window];
        for (int32_t channel = 0; channel < c->group_inputs; channel++)
            for (int32_t y = 0; y < down.count; y++)
                sum = pg_add_dot(sum, taps + channel * pg_conv_taps(c) + y * c->width.kernel, 1,
                                 corner + channel * pg_conv_in_size(c) + y * c->height.dilation * c->width.size,
                                 c->width.dilation, across.count);
        out[window] = sum;
    }
}

/* With fewer windows than this, finding where a tap lies costs more than its products. */
#define PG_MANY_WINDOWS 16

/* (x, weight[, bias]) */
PG_APART int pg_conv_forward(pg_call *call, const pg_conv *c) {
    const int32_t windows = pg_conv_out_size(c), end = call->first + call->rows;
    pg_start_planes(call, call->first, call->rows, windows, call->out);
    for (int32_t row = call->first, rows; row < end; row += rows) {
        const float *x = pg_view(call, 0, row / c->group_outputs * c->group_inputs * pg_conv_in_size(c));
        const float *weight = call->operands[1].values + (row - call->first) * pg_conv_row(c);
        float *out = call->out + (row - call->first) * windows;
        const int32_t room = pg_panel_room(call, rows = pg_rows_of_group(c, row, end));
        if (!room) rows = 1;
        if (room) pg_filter_in_panels(c, x, weight, rows, out, call->work, room);
        else if (windows >= PG_MANY_WINDOWS)
            pg_filter_by_taps(c, x, weight, rows = pg_groups_together(call, c, row, end), out);
        else pg_filter_by_windows(c, x, weight, out);
    }
    return PG_OK;
}

/* ---- The input's gradient ---- */

/* It takes four windows and four elements of a patch at least: the last ones overlap those before. */
PG_APART void pg_spread_in_panels(const pg_conv *c, const float *dy, const float *weight, int32_t rows, float *out,
                                  float *work, int32_t room) {
    const int32_t row = pg_conv_row(c), windows = pg_conv_out_size(c);
    pg_panel panel = {work, 0, PG_LANES};
    pg_corners corners;
    for (int32_t next = 0; next < windows; next += PG_LANES) {
        const int32_t window = pg_least(next, windows - PG_LANES);
        pg_find_corners(c, window, next, windows, &corners);
        for (int32_t k = 0; k < row; k += panel.depth) {
            panel.depth = row - k <= room ? row - k : pg_least(room, row - k - PG_LANES);
            pg_multiply_into_panel(&panel, weight + k, row, dy + window, windows, rows);
            pg_scatter_patches(c, &corners, k, &panel, out);
        }
    }
}

/* Whether the panel can hold patches of dy, and more channels would share those than rows share the others. */
PG_INLINE int pg_prefers_collecting(const pg_conv *c, int32_t rows, int32_t room) {
    return c->height.stride == 1 && c->width.stride == 1 && pg_conv_in_size(c) % PG_LANES == 0 &&
           pg_conv_taps(c) <= room && rows < c->group_inputs;
}

/* Four positions of every channel collect from the windows that read them. */
PG_APART void pg_collect_in_panels(const pg_conv *c, const float *dy, const float *weight, int32_t rows, float *out,
                                   float *work, int32_t room) {
    const pg_conv turned = {pg_turned(c->height), pg_turned(c->width), c->group_outputs, c->group_inputs};
    const int32_t taps = pg_conv_taps(c), row = pg_conv_row(c), size = pg_conv_in_size(c),
                  most = pg_least(room, row) / taps;
    pg_corners corners;
    for (int32_t at = 0; at < size; at += PG_LANES) {
        pg_find_corners(&turned, at, at, size, &corners);
        for (int32_t r = 0; r < rows; r += most) {
            const pg_runs runs = {pg_least(most, rows - r), taps, PG_LANES, 0, row - taps};
            const pg_panel panel = {work, runs.count * taps, PG_LANES};
            pg_gather_patches(&turned, &corners, r * taps, &panel, dy);
            pg_add_product_in_runs(&runs, work, weight + r * row, taps, c->group_inputs, out + at, size);
        }
    }
}

/* Row by row, so that the sums of a transposed convolution do not depend on the block. */
PG_APART void pg_spread_by_taps(const pg_conv *c, const float *dy, const float *weight, int32_t rows, int32_t groups,
                                float *out) {
    const int32_t taps = pg_conv_taps(c), size = pg_conv_in_size(c), windows = pg_conv_out_size(c);
    pg_overlap overlap;
    for (int32_t r = 0; r < rows; r++, weight += pg_conv_row(c), dy += windows)
        for (int32_t tap = 0; tap < taps; tap++) {
            pg_find_overlap(c, tap, &overlap);
            for (int32_t channel = 0; channel < groups * c->group_inputs; channel++)
                pg_add_overlap(&overlap, out + channel * size, &overlap.in, weight[channel * taps + tap],
                               dy + channel / c->group_inputs * windows, &overlap.out);
        }
}

/* (dy, weight[, bias]). Each block of the weight adds its share. Under `Peepholes` dy is cut with
 * the weight, and where there are several groups a block is some whole groups, of the result too. */
PG_APART int pg_conv_input_grad(pg_call *call, const pg_conv *c) {
    const int in_groups = call->peep && call->out_size > c->group_inputs * pg_conv_in_size(c);
    const int32_t first = in_groups ? 0 : call->first, end = first + call->rows * (in_groups ? c->group_outputs : 1);
    const int32_t channels_before = in_groups ? call->first * c->group_inputs : 0;
    for (int32_t row = first, rows; row < end; row += rows) {
        const int32_t channel = row / c->group_outputs * c->group_inputs;
        const float *dy = call->operands[0].values + (call->peep ? row - first : row) * pg_conv_out_size(c);
        const float *weight = call->operands[1].values + (row - first) * pg_conv_row(c);
        float *out = call->out + channel * pg_conv_in_size(c);
        const int32_t room = pg_panel_room(call, rows = pg_rows_of_group(c, row, end));
        const int32_t groups = pg_groups_together(call, c, row, end);
        if (row % c->group_outputs == 0)
            pg_start_planes(call, channels_before + channel, groups * c->group_inputs, pg_conv_in_size(c), out);
        if (pg_prefers_collecting(c, rows, room)) pg_collect_in_panels(c, dy, weight, rows, out, call->work, room);
        else if (room && pg_least(pg_conv_row(c), pg_conv_out_size(c)) >= PG_LANES)
            pg_spread_in_panels(c, dy, weight, rows, out, call->work, room);
        else pg_spread_by_taps(c, dy, weight, rows, groups, out);
        rows *= groups;
    }
    return PG_OK;
}

/* ---- The weight's gradient ---- */

PG_INLINE void pg_correlate_in_panels(const pg_conv *c, const float *dy, const float *x, int32_t rows, float *out,
                                      float *work, int32_t room) {
    const int32_t row = pg_conv_row(c), windows = pg_conv_out_size(c);
    for (int32_t k = 0; k < row; k += PG_LANES)
        for (int32_t window = 0; window < windows; window += room) {
            const pg_panel panel = {work, pg_least(room, windows - window), pg_least(PG_LANES, row - k)};
            pg_gather_elements(c, k, window, &panel, x);
            pg_add_panel_product(&panel, dy + window, windows, rows, out + k, row);
        }
}

PG_INLINE void pg_correlate_by_taps(const pg_conv *c, const float *dy, const float *x, int32_t rows, float *out) {
    const int32_t next_group = c->group_outputs == 1 ? c->group_inputs : 0;
    pg_overlap overlap;
    for (int32_t tap = 0; tap < pg_conv_taps(c); tap++) {
        pg_find_overlap(c, tap, &overlap);
        for (int32_t r = 0; r < rows; r++)
            for (int32_t channel = 0; channel < c->group_inputs; channel++)
                out[r * pg_conv_row(c) + channel * pg_conv_taps(c) + tap] += pg_overlap_dot(
                    &overlap, dy + r * pg_conv_out_size(c), x + (r * next_group + channel) * pg_conv_in_size(c));
    }
}

/* (dy, x) */
PG_APART int pg_conv_weight_grad(pg_call *call, const pg_conv *c) {
    const int32_t end = call->first + call->rows;
    if (!call->add) pg_fill(call->out, call->rows * pg_conv_row(c), 0.0f);
    for (int32_t row = call->first, rows; row < end; row += rows) {
        const float *dy = call->operands[0].values + (row - call->first) * pg_conv_out_size(c);
        const float *x = pg_view(call, 1, row / c->group_outputs * c->group_inputs * pg_conv_in_size(c));
        float *out = call->out + (row - call->first) * pg_conv_row(c);
        const int32_t room = pg_panel_room(call, rows = pg_rows_of_group(c, row, end));
        if (room) pg_correlate_in_panels(c, dy, x, rows, out, call->work, room);
        else pg_correlate_by_taps(c, dy, x, rows *= pg_groups_together(call, c, row, end), out);
    }
    return PG_OK;
}

#endif
