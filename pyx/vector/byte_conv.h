/* A convolution from bytes to bytes, and the scratch that it takes. */
#ifndef PACKGRAD_BYTE_CONV_H
#define PACKGRAD_BYTE_CONV_H

typedef struct {
    ptrdiff_t size, out, kernel, stride, dilation, pad;
} pg_slide;

typedef struct {
    pg_slide height, width;
    ptrdiff_t groups, group_inputs, group_outputs;
    float x_scale, y_scale;
    int32_t x_zero, y_zero, per_row;
    const uint8_t *x, *weight;
    const float *weight_scales;
    const float *bias, *bias_scales; /* or NULL. With scales, the biases are 32-bit codes */
    uint8_t *out;
} pg_byte_conv;

/* Where each piece of scratch starts. */
typedef struct {
    ptrdiff_t mantissas, exponents, seeds; /* of each row */
    ptrdiff_t origins, spots, reaches;     /* in the image: of each window, input position and step of a sum */
    ptrdiff_t image;                       /* the padded input, widened to words */
    ptrdiff_t copy, turned, panel, codes;  /* bytes with room to read past them; a block's weights; its result */
    ptrdiff_t end;
} pg_byte_conv_work;

static inline ptrdiff_t pg_larger(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

static inline ptrdiff_t pg_padded_size(const pg_slide *s) {
    return pg_larger(s->pad + s->size, (s->out - 1) * s->stride + (s->kernel - 1) * s->dilation + 1);
}

static inline int pg_is_depthwise(const pg_byte_conv *c) { return c->group_inputs == 1 && c->groups > 1; }

/* Pieces are aligned, and have two vectors to spare. */
static inline ptrdiff_t pg_reserve(ptrdiff_t *end, ptrdiff_t bytes) {
    const ptrdiff_t start = *end, vector = 4 * PG_MAX_LANES;
    *end += (bytes + 3 * vector - 1) / vector * vector;
    return start;
}

static inline pg_byte_conv_work pg_lay_out_byte_conv(const pg_byte_conv *c) {
    const ptrdiff_t rows = c->groups * c->group_outputs, taps = c->height.kernel * c->width.kernel;
    const ptrdiff_t in_size = c->height.size * c->width.size, positions = c->height.out * c->width.out;
    const ptrdiff_t padded = pg_padded_size(&c->height) * pg_padded_size(&c->width);
    const ptrdiff_t block = 2 * PG_MAX_LANES, depth = c->group_inputs * taps, pairs = c->group_inputs / 2 + 1;
    const int depthwise = pg_is_depthwise(c);
    pg_byte_conv_work w;
    w.end = 0;
    w.mantissas = pg_reserve(&w.end, 4 * rows);
    w.exponents = pg_reserve(&w.end, 4 * rows);
    w.seeds = pg_reserve(&w.end, 4 * rows);
    w.origins = pg_reserve(&w.end, 4 * positions);
    w.spots = pg_reserve(&w.end, depthwise ? 4 * in_size : 0);
    w.reaches = pg_reserve(&w.end, 4 * pairs * taps);
    w.image = pg_reserve(&w.end, 4 * padded * (depthwise ? PG_MAX_LANES : pairs));
    w.copy = pg_reserve(&w.end, pg_larger(PG_MAX_LANES * depth, in_size * (depthwise ? PG_MAX_LANES : 4)));
    w.turned = pg_reserve(&w.end, PG_MAX_LANES * (depth + 16));
    w.panel = pg_reserve(&w.end, 4 * block * (pairs + 1) * taps);
    w.codes = pg_reserve(&w.end, block * positions);
    w.end += 4 * PG_MAX_LANES; /* to align the first */
    return w;
}

#endif
