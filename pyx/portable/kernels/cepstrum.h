/* Mel-frequency cepstral coefficients of a clip that is divided by its maximum, as MLPerf Tiny finds them. */
#ifndef PACKGRAD_KERNELS_CEPSTRUM_H
#define PACKGRAD_KERNELS_CEPSTRUM_H

#include "sound.h"

typedef struct {
    pg_mel mel;
    int32_t terms;
    const float *cosines; /* [terms, bands] */
} pg_cepstrum;

/* The size of the highest reading, not of the loudest. Where that is 0 it gives 1, so silence stays finite. */
static inline float pg_clip_maximum(const pg_call *call, int32_t length) {
    float highest = pg_at(call, 0, 0);
    for (int32_t n = 0; n < length;) {
        const float *reading = pg_view(call, 0, n);
        for (const int32_t end = pg_least(length, pg_end_of_view(call, 0)); n < end; n++, reading++)
            highest = *reading > highest ? *reading : highest;
    }
    return highest == 0 ? 1.0f : fabsf(highest);
}

/* (x), which gives [terms, frames]. */
static inline int pg_mel_cepstrum(pg_call *call, const pg_cepstrum *cepstrum) {
    const pg_mel *mel = &cepstrum->mel;
    const float maximum = pg_clip_maximum(call, mel->length);
    pg_mel_work work = pg_prepare_mel(call, mel);
    for (int32_t frame = 0; frame < mel->frames; frame++) {
        pg_spectrum(call, 0, mel, &work, frame);
        pg_sum_bands(mel, &work, 1);
        for (int32_t band = 0; band < mel->bands; band++)
            work.sums[band] = pg_log(work.sums[band] / maximum + mel->eps);
        for (int32_t term = 0; term < cepstrum->terms; term++) {
            const float *cosines = cepstrum->cosines + term * mel->bands;
            float sum = 0.0f;
            PG_FOR_EACH(band, mel->bands, sum += work.sums[band] * cosines[band]);
            call->out[term * mel->frames + frame] = sum;
        }
    }
    return PG_OK;
}

#endif
