/* Copies, sums, rectifiers, dropout and standardization. A row is one element. */
#ifndef PACKGRAD_KERNELS_ELEMENTWISE_H
#define PACKGRAD_KERNELS_ELEMENTWISE_H

#include "../kernel.h"

/* (x) */
static inline int pg_identity(pg_call *call) {
    const float *x = call->operands[0].values;
    const int32_t count = call->rows;
    float *out = call->out;
    if (call->add) PG_FOR_EACH(i, count, out[i] += x[i]);
    else PG_FOR_EACH(i, count, out[i] = x[i]);
    return PG_OK;
}

/* (a, b) */
static inline int pg_add(pg_call *call) {
    const float *a = call->operands[0].values, *b = call->operands[1].values;
    const int32_t count = call->rows;
    float *out = call->out;
    PG_FOR_EACH(i, count, out[i] = a[i] + b[i]);
    return PG_OK;
}

typedef struct {
    float slope, ceiling;
} pg_rectifier;

/* (x) */
static inline int pg_rectify(pg_call *call, const pg_rectifier *rectifier) {
    const float *x = call->operands[0].values;
    const float slope = rectifier->slope, ceiling = rectifier->ceiling;
    const int32_t count = call->rows;
    float *out = call->out;
    if (slope == 0 && ceiling > PG_LARGEST) {
        PG_FOR_EACH(i, count, out[i] = x[i] < 0 ? 0.0f : x[i]);
        return PG_OK;
    }
    for (int32_t i = 0; i < count; i++) {
        const float value = x[i] < 0 ? (slope == 0 ? 0.0f : x[i] * slope) : x[i];
        out[i] = ceiling < value ? ceiling : value;
    }
    return PG_OK;
}

/* (x): one bit for each element, whether 0 < x < ceiling. */
static inline int pg_mark_between(pg_call *call, const pg_rectifier *rectifier) {
    const float *x = call->operands[0].values;
    uint8_t *mask = (uint8_t *)call->out + call->first / 8;
    uint32_t ceiling = 1, bits; /* positive floats order as their bits do, and all others lie above */
    if (rectifier->ceiling > 0) memcpy(&ceiling, &rectifier->ceiling, sizeof ceiling);
    for (int32_t left = call->rows; left > 0; left -= 8, x += 8) {
        uint32_t marks = 0;
        for (int32_t i = pg_least(8, left); i-- > 0;) {
            memcpy(&bits, x + i, sizeof bits);
            marks += marks + (bits - 1 < ceiling - 1);
        }
        *mask++ = (uint8_t)marks;
    }
    return PG_OK;
}

/* (dy, mask) */
static inline int pg_pass_marked(pg_call *call, const pg_rectifier *rectifier) {
    const float *dy = call->operands[0].values;
    const uint8_t *mask = (const uint8_t *)call->operands[1].values;
    const float slope = rectifier->slope;
    float *out = call->out;
    for (uint32_t at = (uint32_t)call->first, end = at + (uint32_t)call->rows, some; at < end; at += some) {
        uint32_t marks = (uint32_t)mask[at / 8] >> at % 8;
        some = (uint32_t)pg_least((int32_t)(8 - at % 8), (int32_t)(end - at));
        for (const float *stop = dy + some; dy < stop; dy++, marks >>= 1)
            *out++ = marks & 1 ? *dy : slope == 0 ? 0.0f : *dy * slope;
    }
    return PG_OK;
}

typedef struct {
    float p, gain;  /* the gain of what is kept */
    uint32_t draw;  /* which of the layer's masks */
    int32_t length; /* so many neighbours are dropped as one */
} pg_dropout;

/* (x) */
static inline int pg_drop(pg_call *call, const pg_dropout *dropout) {
    const float p = dropout->p, gain = dropout->gain, factor = call->integer ? 1.0f : gain;
    const uint32_t key = pg_noise_key(call->clock->seed, call->clock->tick, call->stream + dropout->draw);
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = pg_noise(key, dropout->length > 1 ? (call->first + i) / dropout->length : call->first + i) < p
                           ? 0.0f
                           : call->operands[0].values[i] * factor;
    call->scale *= gain;
    return PG_OK;
}

typedef struct {
    int32_t rounds; /* how often a sample goes through all channels: 1 if they come first */
} pg_channel_order;

/* (x, mean, std) */
static inline int pg_standardize(pg_call *call, const pg_channel_order *order) {
    const float *x = call->operands[0].values, *mean = call->operands[1].values, *std = call->operands[2].values;
    const int32_t channels = call->operands[1].size, first = call->first, rows = call->rows;
    const int32_t length = call->out_size / (channels * order->rounds);
    float *out = call->out;
    if (call->out_size == channels) /* one loop, which a compiler can vectorize */
        for (int32_t i = 0; i < rows; i++) out[i] = (x[i] - mean[first + i]) / std[first + i];
    else
        for (int32_t run = first / length, channel = run % channels, i = 0; i < rows; run++) {
            const float center = mean[channel], spread = std[channel];
            for (const int32_t end = pg_least((run + 1) * length - first, rows); i < end; i++)
                out[i] = (x[i] - center) / spread;
            if (++channel == channels) channel = 0;
        }
    return PG_OK;
}

/* (y, mean, std) */
static inline int pg_unstandardize(pg_call *call, const pg_channel_order *order) {
    const float *y = call->operands[0].values, *mean = call->operands[1].values, *std = call->operands[2].values;
    const int32_t channels = call->operands[1].size, length = call->out_size / (channels * order->rounds);
    for (int32_t channel = 0, i = 0; i < call->out_size; channel = channel + 1 < channels ? channel + 1 : 0)
        for (const int32_t end = i + length; i < end; i++) call->out[i] = y[i] * std[channel] + mean[channel];
    return PG_OK;
}

#endif
