/* The vector primitives: one table of them per instruction set.
 *
 * Each is written once, in the headers that body.h gathers. Those that round, pack or compute on
 * codes give the same bytes everywhere; float sums may differ in the last bit. Unless it says
 * otherwise, a primitive's output may be one of its inputs.
 */
#ifndef PACKGRAD_PRIMITIVES_H
#define PACKGRAD_PRIMITIVES_H

#include <float.h>
#include <stddef.h>

#include "../portable/rules.h"
#include "../portable/update_rules.h"

/* No vector is wider. Scratch is sized by this, so that a plan is the same on every machine. */
#define PG_MAX_LANES 16

#include "byte_conv.h"

/* code = clamp(round(value * factor / scale - zero)), with one scale and zero point per group. */
typedef struct {
    float factor;
    const float *scale;
    const int32_t *zero; /* or NULL */
    ptrdiff_t group;
    int32_t lowest, highest;
    int stochastic;
    uint32_t key;    /* of the noise */
    ptrdiff_t first; /* index of the first value in its tensor */
    int steady;      /* divide as pg_steps_in does; only with noise and a factor of 1 */
} pg_rounding;

typedef struct {
    ptrdiff_t a, b;
} pg_tap;

enum {
    PG_FRESH,  /* sums start at the row's bias, or 0 */
    PG_RESUME, /* sums go on from `out`, so cutting the depth does not change their order */
    PG_ADD     /* sums start at 0 and are added to `out` */
};

/* out[row, line, i] = sum over depth and taps of a[row, depth, tap] * b[depth, tap, line, i].
 * All three passes of a convolution, and Linear's backward, are this with other strides. */
typedef struct {
    ptrdiff_t rows, depth, tap_count, lines, width;
    const pg_tap *taps;
    const float *a;
    ptrdiff_t a_row, a_depth;
    const float *b;
    ptrdiff_t b_depth, b_line;
    int b_padded; /* a whole vector can be read at any element of b */
    void *out;
    ptrdiff_t out_row, out_line, out_step;
    const float *bias; /* or NULL */
    int start;
    int wide; /* integer sums are int64, not int32 */
} pg_product;

/* `count` pooling windows side by side, all with the same taps inside the input. */
typedef struct {
    ptrdiff_t count, stride;
    ptrdiff_t rows, row_step, taps, tap_step;
    int32_t first_tap, taps_per_row; /* numbering within the whole window */
} pg_windows;

/* A run of values that share statistics. `step` is 1 if each has its own weight and bias, else 0. */
typedef struct {
    ptrdiff_t count, step;
    float mean, inverse_deviation;
    const float *weight, *bias;
} pg_norm_run;

/* The sum of two wires. For a, b and their sum: a ratio below a half, and the code of 0. */
typedef struct {
    int32_t mantissa[3], exponent[3], zero[3];
    int32_t left[2]; /* the bits that a and b move up first */
} pg_code_sum;

typedef struct {
    const char *name;

    /* decoding.h */
    void (*decode)(const pg_tensor *t, ptrdiff_t first, ptrdiff_t count, float factor, int add, float *out);

    /* measuring.h */
    void (*magnitudes)(const float *x, ptrdiff_t count, ptrdiff_t group, float *largest);
    void (*ranges)(const float *x, ptrdiff_t count, ptrdiff_t group, float *low, float *high);
    ptrdiff_t (*leading_zeros)(const float *x, ptrdiff_t count);
    int (*symmetric_scales)(const float *largest, ptrdiff_t count, int32_t highest, int stochastic, float *scales);

    /* encoding.h */
    void (*quantize)(const float *x, ptrdiff_t count, const pg_rounding *rounding, int32_t *codes);
    void (*pack)(const int32_t *codes, ptrdiff_t count, int bits, uint8_t *fields);

    /* products.h */
    void (*product)(const pg_product *p);
    void (*pair_product)(const pg_product *p);
    void (*narrow)(const float *codes, ptrdiff_t lines, ptrdiff_t count, float *pairs);
    void (*pair)(const float *low, const float *high, ptrdiff_t count, float *pairs);
    void (*pair_planes)(const float *codes, ptrdiff_t planes, ptrdiff_t size, float *pairs);
    void (*sums_to_floats)(const void *sums, int wide, ptrdiff_t count, int64_t offset, float *out);

    /* sparse.h */
    void (*sparse_product)(const pg_product *p);

    /* rescaling.h */
    void (*add_codes)(const uint8_t *a, const uint8_t *b, ptrdiff_t count, const pg_code_sum *sum, uint8_t *out);
    int (*put_on_grid)(const float *values, ptrdiff_t count, float scale, int32_t zero, uint8_t *out);

    /* byte_products.h */
    int (*convolve_bytes)(const pg_byte_conv *c, void *work);

    /* dots.h */
    void (*dots)(const float *x, ptrdiff_t vectors, const float *w, ptrdiff_t rows, ptrdiff_t length, const float *bias,
                 float *out, ptrdiff_t out_stride);
    int64_t (*exact_dot)(const float *x, const float *w, ptrdiff_t length);
    void (*row_sums)(const float *x, ptrdiff_t rows, ptrdiff_t length, int add, float *out);
    void (*filter)(const float *x, const pg_tap *taps, ptrdiff_t tap_count, const float *weights, float bias,
                   ptrdiff_t length, float *out);
    void (*correlate)(const pg_product *p);

    /* layouts.h */
    void (*copy_lines)(const float *x, ptrdiff_t lines, ptrdiff_t x_line, ptrdiff_t count, ptrdiff_t stride, float *out,
                       ptrdiff_t out_line);
    void (*transpose)(const void *x, const ptrdiff_t *columns, ptrdiff_t column_count, ptrdiff_t lines,
                      ptrdiff_t x_line, ptrdiff_t count, float *panel, ptrdiff_t panel_row);

    /* pools.h */
    void (*code_sums)(const uint8_t *x, ptrdiff_t rows, ptrdiff_t length, int32_t *out);
    void (*window_max)(const float *x, const pg_windows *w, float *largest, int32_t *winners);
    void (*window_route)(const float *dy, const float *winners, const pg_windows *w, int add, float *dx);
    void (*window_mean)(const float *x, const pg_windows *w, float divisor, float *out);
    void (*window_spread)(const float *dy, const pg_windows *w, float divisor, int add, float *dx);

    /* elementwise.h */
    void (*scale)(const float *x, ptrdiff_t count, float factor, int add, float *out);
    void (*add)(const float *a, const float *b, ptrdiff_t count, float *out);
    void (*rectify)(const float *x, ptrdiff_t count, float slope, float ceiling, float *out);
    void (*mark_between)(const float *x, ptrdiff_t count, float ceiling, uint8_t *mask);
    void (*pass_marked)(const float *dy, const uint8_t *mask, ptrdiff_t count, float slope, float *out);
    void (*drop)(const float *x, ptrdiff_t count, uint32_t key, ptrdiff_t first, float p, float factor, float *out);

    /* curves.h */
    void (*curve)(int kind, float a, float b, const float *x, ptrdiff_t count, float *out);
    void (*curve_grad)(int kind, float a, float b, const float *dy, const float *at, ptrdiff_t count, float *out);
    void (*softmax)(const float *x, ptrdiff_t rows, ptrdiff_t length, float *out);
    void (*softmax_grad)(const float *dy, const float *y, ptrdiff_t rows, ptrdiff_t length, float *out);

    /* norms.h */
    float (*squared_deviations)(const float *x, ptrdiff_t count, float mean);
    void (*normalize)(const float *x, const pg_norm_run *run, float *out);
    void (*norm_sums)(const float *dy, const float *x, const pg_norm_run *run, float *sums);
    void (*norm_products)(const float *dy, const float *x, const pg_norm_run *run, float *out);
    void (*norm_dx)(const float *dy, const float *x, const pg_norm_run *run, const float *means, float *out);

    /* updates.h */
    void (*sgd_velocity)(const float *g, const float *v, const float *p, ptrdiff_t count, const pg_sgd *c, float *out);
    void (*sgd_weights)(const float *g, const float *v, const float *p, ptrdiff_t count, const pg_sgd *c, float *out);
    void (*descend)(const float *p, const float *v, ptrdiff_t count, float lr, float *out);
    void (*adam_first)(const float *g, const float *m, ptrdiff_t count, const pg_adam *c, float *out);
    void (*adam_second)(const float *g, const float *v, ptrdiff_t count, const pg_adam *c, float *out);
    void (*adam_weights)(const float *p, const float *g, const float *m, const float *v, ptrdiff_t count,
                         const pg_adam *c, float *out);
} pg_primitives;

/* The tables that this processor can run, slowest first; NULL past the last. */
const pg_primitives *pg_usable_primitives(int index);

#endif
