/* Convolutions and Linear layers, from bytes to bytes. */
#ifndef PACKGRAD_KERNELS_INT8_PRODUCTS_H
#define PACKGRAD_KERNELS_INT8_PRODUCTS_H

#include "conv.h"
#include "linear.h"
#include "rescaling.h"

typedef struct {
    pg_conv shape;
    pg_grids grids;
} pg_int8_conv;

/* (x, weight[, bias]) */
static inline int pg_int8_conv_forward(pg_call *call, const pg_int8_conv *conv) {
    const pg_conv *c = &conv->shape;
    const int32_t taps = c->height.kernel * c->width.kernel, in_size = c->height.size * c->width.size;
    const int32_t positions = c->height.out * c->width.out;
    uint8_t *out = (uint8_t *)call->out;
    for (int32_t row = 0; row < call->out_size / positions; row++) {
        const uint8_t *x = pg_bytes(call, 0) + row / c->group_outputs * c->group_inputs * in_size;
        const int8_t *weight = (const int8_t *)pg_bytes(call, 1) + row * c->group_inputs * taps;
        const pg_ratio ratio = pg_ratio_of_row(call, &conv->grids, row);
        const int64_t seed = pg_seed_of_row(call, &conv->grids, row);
        for (int32_t at = 0; at < positions; at++) {
            const pg_reach down = pg_taps_inside(&c->height, at / c->width.out);
            const pg_reach across = pg_taps_inside(&c->width, at % c->width.out);
            int64_t sum = seed;
            for (int32_t ky = 0; ky < down.count; ky++)
                for (int32_t kx = 0; kx < across.count; kx++) {
                    const int32_t line = down.start + ky * c->height.dilation;
                    const uint8_t *a = x + line * c->width.size + across.start + kx * c->width.dilation;
                    const int8_t *b = weight + (down.first + ky) * c->width.kernel + across.first + kx;
                    for (int32_t i = 0; i < c->group_inputs; i++) sum += (a[i * in_size] - conv->grids.x_zero) * b[i * taps];
                }
            *out++ = pg_clamped(pg_rescale(sum, ratio) + conv->grids.y_zero, 0, 255);
        }
    }
    return PG_OK;
}

typedef struct {
    pg_linear shape;
    pg_grids grids;
} pg_int8_linear;

/* (x, weight[, bias]) */
static inline int pg_int8_linear_forward(pg_call *call, const pg_int8_linear *linear) {
    const int32_t inputs = linear->shape.inputs, outputs = linear->shape.outputs;
    for (int32_t row = 0; row < outputs; row++) {
        const int8_t *weight = (const int8_t *)pg_bytes(call, 1) + row * inputs;
        const pg_ratio ratio = pg_ratio_of_row(call, &linear->grids, row);
        const int64_t seed = pg_seed_of_row(call, &linear->grids, row);
        for (int32_t vector = 0; vector < linear->shape.vectors; vector++) {
            const uint8_t *x = pg_bytes(call, 0) + vector * inputs;
            int64_t sum = seed;
            for (int32_t i = 0; i < inputs; i++) sum += (x[i] - linear->grids.x_zero) * weight[i];
            ((uint8_t *)call->out)[vector * outputs + row] = pg_clamped(pg_rescale(sum, ratio) + linear->grids.y_zero, 0, 255);
        }
    }
    return PG_OK;
}

#endif
