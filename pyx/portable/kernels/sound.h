/* Log-mel features, one frame at a time. */
#ifndef PACKGRAD_KERNELS_SOUND_H
#define PACKGRAD_KERNELS_SOUND_H

#include "fourier.h"
#include "views.h"

typedef struct {
    int32_t length, frames, bands;
    int32_t n_fft, hop, pad; /* n_fft is even */
    float eps;
    float depth; /* 0, or how far a feature may lie below the largest */
    const float *turns, *window;
    /* Band b rises over the bins from edge b up to edge b + 1, and falls over those up to edge b + 2. */
    const int32_t *edges;
    const float *shares; /* each bin's in the band that rises there, and in the one that falls */
} pg_mel;

/* The scratch: that of the transform, and after it a frame's sum in each band. */
typedef struct {
    pg_transform transform;
    float *sums;
} pg_mel_work;

static inline pg_mel_work pg_prepare_mel(const pg_call *call, const pg_mel *mel) {
    const pg_transform transform = pg_prepare_transform(call->work, mel->n_fft / 2, mel->turns);
    const pg_mel_work work = {transform, (float *)(void *)(transform.spare + transform.half + 1)};
    return work;
}

/* Leaves bins 0 to n_fft / 2 of a frame of that operand in `spare`. */
static inline void pg_spectrum(const pg_call *call, int operand, const pg_mel *mel, pg_mel_work *work, int32_t frame) {
    const int32_t start = frame * mel->hop - mel->pad, end = pg_least(mel->n_fft, mel->length - start);
    float *const readings = pg_frame_of(&work->transform);
    int32_t n = 0;
    while (n < mel->n_fft && start + n < 0) readings[n++] = 0.0f;
    while (n < end) {
        const float *run = pg_view(call, operand, start + n), *window = mel->window + n;
        const int32_t count = pg_least(start + end, pg_end_of_view(call, operand)) - start - n;
        float *windowed = readings + n;
        PG_FOR_EACH(i, count, windowed[i] = run[i] * window[i]);
        n += count;
    }
    while (n < mel->n_fft) readings[n++] = 0.0f;
    pg_real_fourier(&work->transform);
}

/* Fills `sums` from the bins' powers, or from their magnitudes. */
static inline void pg_sum_bands(const pg_mel *mel, const pg_mel_work *work, int of_magnitudes) {
    const pg_complex *const bins = work->transform.spare, *bin = bins + mel->edges[0];
    const float *shares = mel->shares + 2 * mel->edges[0];
    float falling = 0.0f;
    for (int32_t edge = 0; edge <= mel->bands; edge++) {
        float rising = 0.0f;
        for (const pg_complex *end = bins + mel->edges[edge + 1]; bin != end; bin++, shares += 2) {
            const float power = bin->re * bin->re + bin->im * bin->im;
            const float strength = of_magnitudes ? sqrtf(power) : power;
            rising += shares[0] * strength;
            falling += shares[1] * strength;
        }
        if (edge) work->sums[edge - 1] = falling;
        falling = rising;
    }
}

/* Leaves a frame's power in each band in `sums`, and its bins in `spare`. */
static inline void pg_mel_powers(const pg_call *call, int operand, const pg_mel *mel, pg_mel_work *work,
                                 int32_t frame) {
    pg_spectrum(call, operand, mel, work, frame);
    pg_sum_bands(mel, work, 0);
}

/* The logarithm of a positive, normal number, to a few last bits. It takes a third of the instructions of a
 * library's, and is the same on every machine. */
static inline float pg_log(float x) {
    const uint32_t root_of_half = 0x3F3504F3u, one = 0x3F800000u;
    uint32_t bits;
    if (!pg_is_finite(x)) return x;
    memcpy(&bits, &x, sizeof bits);
    bits += one - root_of_half;
    const float exponent = (float)((int32_t)(bits >> 23) - 127);
    bits = (bits & 0x7FFFFFu) + root_of_half;
    memcpy(&x, &bits, sizeof x);
    const float s = (x - 1) / (x + 1), square = s * s; /* log(x) is twice atanh(s) */
    return exponent * 0.693147181f + s * (2 + square * (2.0f / 3 + square * (2.0f / 5 + square * (2.0f / 7))));
}

static inline int32_t pg_loudest(const pg_mel *mel, const float *features) {
    int32_t loudest = 0;
    for (int32_t i = 1; i < mel->bands * mel->frames; i++) loudest = features[i] > features[loudest] ? i : loudest;
    return loudest;
}

/* (x), which gives [bands, frames]. */
static inline int pg_log_mel(pg_call *call, const pg_mel *mel) {
    pg_mel_work work = pg_prepare_mel(call, mel);
    for (int32_t frame = 0; frame < mel->frames; frame++) {
        pg_mel_powers(call, 0, mel, &work, frame);
        for (int32_t band = 0; band < mel->bands; band++)
            call->out[band * mel->frames + frame] = pg_log(work.sums[band] + mel->eps);
    }
    if (mel->depth == 0) return PG_OK;
    const float least = call->out[pg_loudest(mel, call->out)] - mel->depth;
    for (int32_t i = 0; i < call->out_size; i++) call->out[i] = call->out[i] < least ? least : call->out[i];
    return PG_OK;
}

/* Adds the gradient of one feature, whose frame is in the scratch, to that of the readings. */
static inline void pg_spread_band(pg_call *call, const pg_mel *mel, const pg_mel_work *work, int32_t feature,
                                  float dy) {
    const int32_t band = feature / mel->frames, *edges = mel->edges + band;
    const pg_complex *bins = work->transform.spare;
    const float slope = 4 * dy / (work->sums[band] + mel->eps); /* the window is halved */
    for (int32_t n = 0, at = feature % mel->frames * mel->hop - mel->pad; n < mel->n_fft; n++, at++) {
        float sum = 0.0f;
        if (at < 0 || at >= mel->length) continue;
        for (int32_t k = edges[0]; k < edges[2]; k++) {
            const pg_complex turn = pg_turn(&work->transform, k * n % mel->n_fft);
            sum += mel->shares[2 * k + (k >= edges[1])] * (bins[k].re * turn.re + bins[k].im * turn.im);
        }
        call->out[at] += slope * sum * mel->window[n];
    }
}

/* (dy, y, x). Only a layer that trains before the features needs it, so it is plain and slow. */
static inline int pg_log_mel_grad(pg_call *call, const pg_mel *mel) {
    const float *dy = call->operands[0].values, *y = call->operands[1].values;
    const int32_t loudest = pg_loudest(mel, y);
    pg_mel_work work = pg_prepare_mel(call, mel);
    float of_raised = 0.0f; /* features that were raised follow the loudest */
    memset(call->out, 0, (size_t)mel->length * sizeof *call->out);
    for (int32_t frame = 0; frame < mel->frames; frame++) {
        pg_mel_powers(call, 2, mel, &work, frame);
        for (int32_t band = 0, feature = frame; band < mel->bands; band++, feature += mel->frames) {
            if (mel->depth > 0 && pg_log(work.sums[band] + mel->eps) < y[loudest] - mel->depth)
                of_raised += dy[feature];
            else pg_spread_band(call, mel, &work, feature, dy[feature]);
        }
    }
    pg_mel_powers(call, 2, mel, &work, loudest % mel->frames);
    pg_spread_band(call, mel, &work, loudest, of_raised);
    return PG_OK;
}

#endif
