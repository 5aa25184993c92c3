/* Log-mel features, one frame at a time. */
#ifndef PACKGRAD_KERNELS_SOUND_H
#define PACKGRAD_KERNELS_SOUND_H

#include "fourier.h"

typedef struct {
    int32_t length, frames, bands;
    int32_t n_fft, window, hop, pad; /* n_fft is even, and the window lies in its middle */
    int htk, normalized;
    float bin_hz, lowest_mel, highest_mel, eps;
    float depth; /* 0, or how far a feature may lie below the largest */
} pg_mel;

/* The scratch: that of the transform, and after it the edges of the bands. */
typedef struct {
    pg_transform transform;
    float *edges; /* counted in bins */
} pg_mel_work;

static inline pg_mel_work pg_prepare_mel(const pg_call *call, const pg_mel *mel) {
    const pg_transform transform = pg_prepare_transform(call->work, mel->n_fft / 2);
    const pg_mel_work work = {transform, (float *)(void *)(transform.spare + mel->n_fft / 2 + 1)};
    for (int32_t edge = 0; edge < mel->bands + 2; edge++) {
        const float m = mel->lowest_mel + (mel->highest_mel - mel->lowest_mel) * (float)edge / (float)(mel->bands + 1);
        /* Slaney's scale is linear up to 1 kHz. Its factor is log(6.4) / 27, and HTK's is log(10) / 2595. */
        const float hz = mel->htk ? 700 * expm1f(m * 8.87316028e-4f)
                         : m < 15 ? m * 200 / 3
                                  : 1000 * expf((m - 15) * 0.0687517774f);
        work.edges[edge] = hz / mel->bin_hz;
    }
    return work;
}

/* Hann's window at position n of a frame. */
static inline float pg_hann(const pg_mel *mel, const pg_mel_work *work, int32_t n) {
    const int32_t inside = n - (mel->n_fft - mel->window) / 2;
    if (mel->window == mel->n_fft) return pg_whole_hann(&work->transform, mel->n_fft / 2, n);
    if (inside < 0 || inside >= mel->window) return 0.0f;
    return 0.5f - 0.5f * cosf(6.28318531f * (float)inside / (float)mel->window);
}

/* Leaves bins 0 to n_fft / 2 of a frame of that operand in `spare`. */
static inline void pg_spectrum(const pg_call *call, int operand, const pg_mel *mel, pg_mel_work *work, int32_t frame) {
    for (int32_t n = 0, at = frame * mel->hop - mel->pad; n < mel->n_fft; n++, at++) {
        const float value = at >= 0 && at < mel->length ? pg_at(call, operand, at) * pg_hann(mel, work, n) : 0.0f;
        *pg_place_of(&work->transform, n) = value;
    }
    pg_real_fourier(&work->transform, mel->n_fft / 2);
}

/* A band is a triangle over the bins from `first` up to `end`. */
typedef struct {
    int32_t first, end;
    float low, high, rise, fall;
} pg_band;

static inline pg_band pg_band_at(const pg_mel *mel, const pg_mel_work *work, int32_t index) {
    const float low = work->edges[index], peak = work->edges[index + 1], high = work->edges[index + 2];
    const float height = mel->normalized ? 2 / ((high - low) * mel->bin_hz) : 1.0f;
    const pg_band band = {
        (int32_t)low + 1,      pg_least((int32_t)high, mel->n_fft / 2) + 1, low, high, height / (peak - low),
        height / (high - peak)};
    return band;
}

static inline float pg_share_of_bin(const pg_band *band, int32_t k) {
    const float rising = ((float)k - band->low) * band->rise, falling = (band->high - (float)k) * band->fall;
    return rising < falling ? rising : falling;
}

static inline float pg_band_power(const pg_band *band, const pg_complex *bins) {
    float power = 0.0f;
    for (int32_t k = band->first; k < band->end; k++)
        power += pg_share_of_bin(band, k) * (bins[k].re * bins[k].re + bins[k].im * bins[k].im);
    return power;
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
        pg_spectrum(call, 0, mel, &work, frame);
        for (int32_t index = 0; index < mel->bands; index++) {
            const pg_band band = pg_band_at(mel, &work, index);
            call->out[index * mel->frames + frame] = logf(pg_band_power(&band, work.transform.spare) + mel->eps);
        }
    }
    const float least = call->out[pg_loudest(mel, call->out)] - mel->depth;
    for (int32_t i = 0; mel->depth > 0 && i < call->out_size; i++)
        call->out[i] = call->out[i] < least ? least : call->out[i];
    return PG_OK;
}

/* Adds the gradient of one feature, whose frame's bins are in `spare`, to that of the readings. */
static inline void pg_spread_band(pg_call *call, const pg_mel *mel, const pg_mel_work *work, int32_t feature,
                                  float dy) {
    const pg_band band = pg_band_at(mel, work, feature / mel->frames);
    const pg_complex *bins = work->transform.spare;
    const float slope = 2 * dy / (pg_band_power(&band, bins) + mel->eps);
    for (int32_t n = 0, at = feature % mel->frames * mel->hop - mel->pad; n < mel->n_fft; n++, at++) {
        float sum = 0.0f;
        if (at < 0 || at >= mel->length) continue;
        for (int32_t k = band.first; k < band.end; k++) {
            const pg_complex turn = pg_turn(&work->transform, mel->n_fft / 2, k * n % mel->n_fft);
            sum += pg_share_of_bin(&band, k) * (bins[k].re * turn.re + bins[k].im * turn.im);
        }
        call->out[at] += slope * sum * pg_hann(mel, work, n);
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
        pg_spectrum(call, 2, mel, &work, frame);
        for (int32_t index = 0, feature = frame; index < mel->bands; index++, feature += mel->frames) {
            const pg_band band = pg_band_at(mel, &work, index);
            if (mel->depth > 0 && logf(pg_band_power(&band, work.transform.spare) + mel->eps) < y[loudest] - mel->depth)
                of_raised += dy[feature];
            else pg_spread_band(call, mel, &work, feature, dy[feature]);
        }
    }
    pg_spectrum(call, 2, mel, &work, loudest % mel->frames);
    pg_spread_band(call, mel, &work, loudest, of_raised);
    return PG_OK;
}

#endif
