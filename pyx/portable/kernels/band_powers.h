/* Each channel's mean and its log power in a few bands, one channel at a time. */
#ifndef PACKGRAD_KERNELS_BAND_POWERS_H
#define PACKGRAD_KERNELS_BAND_POWERS_H

#include "fourier.h"

/* Every band gains this share of the channel's power. Rounding would decide a band that is weaker. */
#define PG_LEAST_SHARE 1e-12f
/* And it gains this, which is all that a constant channel has. */
#define PG_LEAST_POWER 1e-30f

typedef struct {
    int32_t channels, length;
    int32_t half; /* of the length, rounded up */
    int32_t bands;
    const float *turns, *window;
    const int32_t *edges; /* each band's first bin, and then half + 1 */
} pg_bands;

/* With it the powers of all bins add up to the variance, since Hann's window has a mean square of 3 / 8. */
static inline float pg_bin_gain(const pg_bands *split) { return 1.15470054f / (float)split->half; }

/* Leaves the bins of a channel of that operand in `spare`, and returns its mean. An odd length gets a
 * zero in front, where the window is zero too. */
static inline float pg_channel_spectrum(const pg_call *call, int operand, const pg_bands *split, pg_transform *work,
                                        int32_t channel) {
    const int32_t first = split->length % 2, end = 2 * split->half;
    const float gain = pg_bin_gain(split);
    float *const readings = pg_frame_of(work);
    float mean = 0.0f, rest = 0.0f;
    readings[0] = 0.0f;
    for (int32_t n = first, at = channel * split->length; n < end; n++, at++)
        mean += readings[n] = pg_at(call, operand, at);
    mean /= (float)split->length;
    /* What rounding leaves of a large mean would leak into bin 1, so that is taken off too. */
    for (int32_t n = first; n < end; n++) rest += readings[n] -= mean;
    rest /= (float)split->length;
    for (int32_t n = first; n < end; n++) readings[n] = (readings[n] - rest) * split->window[n] * gain;
    pg_real_fourier(work);
    return mean + rest;
}

static inline float pg_power_between(const pg_complex *bins, int32_t first, int32_t end) {
    float power = 0.0f;
    for (int32_t k = first; k < end; k++) power += bins[k].re * bins[k].re + bins[k].im * bins[k].im;
    return power;
}

static inline void pg_find_powers(const pg_bands *split, const pg_complex *bins, float *powers) {
    float total = 0.0f;
    for (int32_t band = 0; band < split->bands; band++)
        total += powers[band] = pg_power_between(bins, split->edges[band], split->edges[band + 1]);
    for (int32_t band = 0; band < split->bands; band++) powers[band] += PG_LEAST_SHARE * total + PG_LEAST_POWER;
}

/* (x), which gives [channels, 1 + bands]. */
static inline int pg_band_powers(pg_call *call, const pg_bands *split) {
    pg_transform work = pg_prepare_transform(call->work, split->half, split->turns);
    for (int32_t channel = 0; channel < split->channels; channel++) {
        float *mean = call->out + channel * (1 + split->bands), *powers = mean + 1;
        *mean = pg_channel_spectrum(call, 0, split, &work, channel);
        pg_find_powers(split, work.spare, powers);
        for (int32_t band = 0; band < split->bands; band++) powers[band] = logf(powers[band]);
    }
    return PG_OK;
}

/* Replaces the bins in `spare` by their gradient, given that of the log powers. */
static inline void pg_bins_grad(const pg_bands *split, const pg_transform *work, const float *dy) {
    float *powers = pg_frame_of(work), through_total = 0.0f;
    pg_find_powers(split, work->spare, powers);
    for (int32_t band = 0; band < split->bands; band++) through_total += PG_LEAST_SHARE * dy[band] / powers[band];
    for (int32_t band = 0; band < split->bands; band++) {
        const float slope = 2 * (dy[band] / powers[band] + through_total);
        for (int32_t k = split->edges[band]; k < split->edges[band + 1]; k++) {
            work->spare[k].re *= slope;
            work->spare[k].im *= slope;
        }
    }
}

/* (dy, x). Only a layer that trains before the features needs it, so it is plain and slow. */
static inline int pg_band_powers_grad(pg_call *call, const pg_bands *split) {
    const int32_t half = split->half;
    pg_transform work = pg_prepare_transform(call->work, half, split->turns);
    for (int32_t channel = 0; channel < split->channels; channel++) {
        const float *dy = call->operands[0].values + channel * (1 + split->bands);
        float *dx = call->out + channel * split->length, total = 0.0f;
        pg_channel_spectrum(call, 1, split, &work, channel);
        pg_bins_grad(split, &work, dy + 1);
        for (int32_t i = 0, n = split->length % 2; i < split->length; i++, n++) {
            float sum = 0.0f;
            for (int32_t k = 1, angle = n; k <= half; k++, angle = (angle + n) % (2 * half)) {
                const pg_complex turn = pg_turn(&work, angle);
                sum += work.spare[k].re * turn.re + work.spare[k].im * turn.im;
            }
            total += dx[i] = 2 * sum * split->window[n] * pg_bin_gain(split); /* the window is halved */
        }
        for (int32_t i = 0; i < split->length; i++) dx[i] += (dy[0] - total) / (float)split->length;
    }
    return PG_OK;
}

#endif
