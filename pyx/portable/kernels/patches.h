/* Moves the patches of a convolution between its input and a panel. A patch is what one window reads
 * in one group of channels, in the order of a row of the weight. */
#ifndef PACKGRAD_KERNELS_PATCHES_H
#define PACKGRAD_KERNELS_PATCHES_H

#include "products.h"
#include "windows.h"

typedef struct {
    pg_axis height, width;
    int32_t group_inputs, group_outputs;
} pg_conv;

PG_INLINE int32_t pg_conv_taps(const pg_conv *c) { return c->height.kernel * c->width.kernel; }
PG_INLINE int32_t pg_conv_row(const pg_conv *c) { return c->group_inputs * pg_conv_taps(c); }
PG_INLINE int32_t pg_conv_in_size(const pg_conv *c) { return c->height.size * c->width.size; }
PG_INLINE int32_t pg_conv_out_size(const pg_conv *c) { return c->height.out * c->width.out; }

/* Where the first tap of each lane's window lies, which may be in the padding. */
typedef struct {
    int32_t line[PG_LANES], column[PG_LANES];
} pg_corners;

/* For the windows from `window` on. Lanes outside `first` to `end` are put where no tap reaches the input. */
PG_APART void pg_find_corners(const pg_conv *c, int32_t window, int32_t first, int32_t end, pg_corners *corners) {
    for (int32_t lane = 0; lane < PG_LANES; lane++, window++) {
        const int counts = window >= first && window < end;
        corners->line[lane] = counts ? window / c->width.out * c->height.stride - c->height.pad : c->height.size;
        corners->column[lane] = window % c->width.out * c->width.stride - c->width.pad;
    }
}

/* Whether the patches are neighbours in one line of the input, clear of the padding. */
PG_INLINE int pg_lie_abreast(const pg_conv *c, const pg_corners *corners) {
    const int32_t line = corners->line[0], column = corners->column[0];
    return c->height.kernel == 1 && c->width.stride == 1 && c->width.dilation == 1 &&
           corners->line[PG_LANES - 1] == line && (uint32_t)line < (uint32_t)c->height.size && column >= 0 &&
           column + PG_LANES - 1 + c->width.kernel <= c->width.size;
}

/* An axis of stride 1 as seen from its output: each position is a window over the windows that read it. */
PG_INLINE pg_axis pg_turned(pg_axis axis) {
    const int32_t size = axis.size;
    axis.size = axis.out, axis.out = size, axis.pad = -axis.pad, axis.dilation = -axis.dilation;
    return axis;
}

/* One tap of one window, from channel to channel. In the padding it stays on a spare float. */
typedef struct {
    float *at;
    int32_t step;
} pg_cursor;

PG_INLINE pg_cursor pg_cursor_at(const pg_conv *c, float *plane, int32_t line, int32_t column, float *spare) {
    if ((uint32_t)line >= (uint32_t)c->height.size || (uint32_t)column >= (uint32_t)c->width.size)
        return (pg_cursor){spare, 0};
    return (pg_cursor){plane + line * c->width.size + column, pg_conv_in_size(c)};
}

/* The panel has a patch in each lane, from its element `first` on. It is read from `x`, or else added to it. */
PG_INLINE void pg_move_patches(const pg_conv *c, const pg_corners *corners, int32_t first, const pg_panel *panel,
                               float *x, int reads) {
    const int32_t taps = pg_conv_taps(c), depth = panel->depth;
    float spare = 0.0f;
    for (int32_t k = 0; k < pg_least(taps, depth); k++) {
        const int32_t tap = (first + k) % taps;
        const int32_t down = tap / c->width.kernel * c->height.dilation,
                      across = tap % c->width.kernel * c->width.dilation;
        float *plane = x + (first + k) / taps * pg_conv_in_size(c), *row = panel->values + PG_LANES * k;
        pg_cursor p = pg_cursor_at(c, plane, corners->line[0] + down, corners->column[0] + across, &spare);
        pg_cursor q = pg_cursor_at(c, plane, corners->line[1] + down, corners->column[1] + across, &spare);
        pg_cursor r = pg_cursor_at(c, plane, corners->line[2] + down, corners->column[2] + across, &spare);
        pg_cursor s = pg_cursor_at(c, plane, corners->line[3] + down, corners->column[3] + across, &spare);
        for (int32_t left = depth - k;; row += PG_LANES * taps) {
            if (reads) row[0] = *p.at, row[1] = *q.at, row[2] = *r.at, row[3] = *s.at;
            else *p.at += row[0], *q.at += row[1], *r.at += row[2], *s.at += row[3];
            if ((left -= taps) <= 0) break;
            p.at += p.step, q.at += q.step, r.at += r.step, s.at += s.step;
        }
    }
}

PG_APART void pg_gather_patches(const pg_conv *c, const pg_corners *corners, int32_t first, const pg_panel *panel,
                                const float *x) {
    pg_move_patches(c, corners, first, panel, (float *)(uintptr_t)x, 1);
}

PG_APART void pg_scatter_patches(const pg_conv *c, const pg_corners *corners, int32_t first, const pg_panel *panel,
                                 float *x) {
    pg_move_patches(c, corners, first, panel, x, 0);
}

/* Fills one lane with `element` of the patch of each window from `first` on, except in the padding. */
PG_APART void pg_gather_element(const pg_conv *c, int32_t element, int32_t first, const pg_panel *panel, int32_t lane,
                                const float *x) {
    const int32_t tap = element % pg_conv_taps(c), width = c->width.out, stride = c->width.stride,
                  end = first + panel->depth;
    const int32_t down = tap / c->width.kernel * c->height.dilation - c->height.pad;
    const pg_reach across = pg_windows_inside(&c->width, tap % c->width.kernel);
    x += element / pg_conv_taps(c) * pg_conv_in_size(c);
    for (int32_t y = first / width; y * width < end; y++) {
        const int32_t line = y * c->height.stride + down, start = y * width + across.first;
        const int32_t from = start < first ? first : start, count = pg_least(start + across.count, end) - from;
        if ((uint32_t)line >= (uint32_t)c->height.size || count <= 0) continue;
        const float *source = x + line * c->width.size + across.start + (from - start) * stride;
        float *out = panel->values + PG_LANES * (from - first) + lane;
        for (int32_t i = 0; i < count; i++) out[PG_LANES * i] = source[i * stride];
    }
}

/* Fills the panel with the elements from `element` on, for an input of one line and windows of stride 1. */
PG_APART void pg_gather_along_line(const pg_conv *c, int32_t element, int32_t first, const pg_panel *panel,
                                   const float *x) {
    const int32_t taps = c->width.kernel, size = c->width.size, depth = panel->depth;
    for (int32_t lane = 0; lane < panel->lanes; lane++, element++) {
        const int32_t column = first + element % taps * c->width.dilation - c->width.pad;
        float *out = panel->values + lane;
        int32_t from = 0, end = depth;
        for (; from < end && column + from < 0; from++) out[PG_LANES * from] = 0.0f;
        for (; from < end && column + end > size; end--) out[PG_LANES * (end - 1)] = 0.0f;
        if (from == end) continue;
        const float *source = x + (element / taps * size + column + from);
        out += PG_LANES * from;
        PG_FOR_EACH(i, end - from, out[PG_LANES * i] = source[i]);
    }
}

/* Fills each lane with one element of the patches of the windows from `first` on. */
PG_INLINE void pg_gather_elements(const pg_conv *c, int32_t element, int32_t first, const pg_panel *panel,
                                  const float *x) {
    if ((c->height.size | c->height.out | c->height.kernel) == 1 && !c->height.pad && c->width.stride == 1) {
        pg_gather_along_line(c, element, first, panel, x);
        return;
    }
    pg_fill(panel->values, PG_LANES * panel->depth, 0.0f);
    for (int32_t lane = 0; lane < panel->lanes; lane++) pg_gather_element(c, element + lane, first, panel, lane, x);
}

/* The windows in which one tap lies inside the input, as runs along the axis that has more of them. */
typedef struct {
    int32_t start, step, next; /* the first element, and the way to the next in its run and to the next run */
} pg_walk;

typedef struct {
    int32_t runs, length;
    pg_walk in, out;
} pg_overlap;

PG_APART void pg_find_overlap(const pg_conv *c, int32_t tap, pg_overlap *overlap) {
    const pg_reach down = pg_windows_inside(&c->height, tap / c->width.kernel);
    const pg_reach across = pg_windows_inside(&c->width, tap % c->width.kernel);
    const int32_t in = down.start * c->width.size + across.start, out = down.first * c->width.out + across.first;
    const int32_t in_line = down.count > 1 ? c->height.stride * c->width.size : 0;
    if (down.count > across.count)
        *overlap = (pg_overlap){across.count, down.count, {in, in_line, c->width.stride}, {out, c->width.out, 1}};
    else *overlap = (pg_overlap){down.count, across.count, {in, c->width.stride, in_line}, {out, 1, c->width.out}};
}

/* Whether lanes can lie across the runs, each on a neighbour in memory. */
PG_INLINE int pg_side_by_side(const pg_overlap *overlap) { return overlap->in.next == 1 && overlap->out.next == 1; }

/* out += factor * x, where each is walked in its own way. */
PG_APART void pg_add_overlap(const pg_overlap *overlap, float *out, const pg_walk *to, float factor, const float *x,
                             const pg_walk *from) {
    const int32_t length = overlap->length, out_step = to->step, x_step = from->step;
    int32_t run = 0;
    out += to->start, x += from->start;
    for (; pg_side_by_side(overlap) && run + PG_LANES <= overlap->runs; run += PG_LANES)
        for (int32_t i = 0; i < length; i++) pg_add_scaled_four(out + run + i * out_step, factor, x + run + i * x_step);
    for (; run < overlap->runs; run++)
        pg_add_scaled(out + run * to->next, out_step, factor, x + run * from->next, x_step, length);
}

/* The sum of each window's `dy` times what the tap reads of `x`. */
PG_APART float pg_overlap_dot(const pg_overlap *overlap, const float *dy, const float *x) {
    const pg_walk in = overlap->in, out = overlap->out;
    float sum = 0.0f;
    int32_t run = 0;
    dy += out.start, x += in.start;
    for (; pg_side_by_side(overlap) && run + PG_LANES <= overlap->runs; run += PG_LANES)
        for (int32_t i = 0; i < overlap->length; i++)
            sum = pg_add_dot_of_four(sum, dy + run + i * out.step, x + run + i * in.step);
    for (; run < overlap->runs; run++)
        sum = pg_add_dot(sum, dy + run * out.next, out.step, x + run * in.next, in.step, overlap->length);
    return sum;
}

#endif
