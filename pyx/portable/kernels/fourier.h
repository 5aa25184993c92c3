/* The Fourier transform of 2 * half real readings, for any `half`. */
#ifndef PACKGRAD_KERNELS_FOURIER_H
#define PACKGRAD_KERNELS_FOURIER_H

#include "../kernel.h"

typedef struct {
    float re, im;
} pg_complex;

/* Three arrays of half + 1 complex numbers. */
typedef struct {
    pg_complex *turns, *values, *spare;
} pg_transform;

static inline pg_transform pg_prepare_transform(void *scratch, int32_t half) {
    pg_complex *start = (pg_complex *)scratch;
    const pg_transform work = {start, start + half + 1, start + 2 * (half + 1)};
    for (int32_t k = 0; k <= half; k++) {
        const float angle = 6.28318531f * (float)k / (float)(2 * half);
        work.turns[k].re = cosf(angle);
        work.turns[k].im = -sinf(angle);
    }
    return work;
}

static inline pg_complex pg_times(pg_complex a, pg_complex b) {
    const pg_complex product = {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
    return product;
}

/* exp(-2 pi i k / (2 * half)), for k below 2 * half. */
static inline pg_complex pg_turn(const pg_transform *work, int32_t half, int32_t k) {
    const pg_complex turn = work->turns[k < half ? k : k - half], opposite = {-turn.re, -turn.im};
    return k < half ? turn : opposite;
}

/* Hann's periodic window over all the readings, at position n. */
static inline float pg_whole_hann(const pg_transform *work, int32_t half, int32_t n) {
    return 0.5f - 0.5f * pg_turn(work, half, n).re;
}

/* Where reading n is put. Even and odd readings go through one transform of half the length, as real and
 * imaginary parts. */
static inline float *pg_place_of(const pg_transform *work, int32_t n) {
    return n % 2 ? &work->values[n / 2].im : &work->values[n / 2].re;
}

/* Stockham's transform of `half` values, a prime factor at a time. It swaps the two arrays as it goes. */
static inline void pg_fourier(pg_transform *work, int32_t half) {
    for (int32_t left = half, done = 1, radix = 2; left > 1; done *= radix) {
        while (left % radix) radix++;
        left /= radix;
        pg_complex *const from = work->values, *const to = work->spare;
        for (int32_t p = 0; p < left; p++) {
            const pg_complex *in = from + p * done;
            pg_complex *out = to + p * radix * done;
            const pg_complex turn = work->turns[2 * p * done];
            for (int32_t q = 0; radix == 2 && q < done; q++) {
                const pg_complex a = in[q], b = in[q + left * done];
                const pg_complex sum = {a.re + b.re, a.im + b.im}, difference = {a.re - b.re, a.im - b.im};
                out[q] = sum;
                out[q + done] = pg_times(difference, turn);
            }
            for (int32_t j = 0; radix != 2 && j < radix; j++)
                for (int32_t q = 0; q < done; q++) {
                    pg_complex sum = in[q];
                    for (int32_t k = 1, share = j; k < radix; k++, share += share + j < radix ? j : j - radix) {
                        const pg_complex term =
                            pg_times(in[q + k * left * done], pg_turn(work, half, 2 * share * left * done));
                        sum.re += term.re;
                        sum.im += term.im;
                    }
                    out[q + j * done] = pg_times(sum, pg_turn(work, half, 2 * p * j * done));
                }
        }
        work->values = to;
        work->spare = from;
    }
}

/* Uses up the readings, and leaves bins 0 to `half` in `spare`. */
static inline void pg_real_fourier(pg_transform *work, int32_t half) {
    pg_fourier(work, half);
    work->values[half] = work->values[0];
    for (int32_t k = 0; k <= half; k++) {
        const pg_complex a = work->values[k], b = work->values[half - k];
        const pg_complex odd = {a.im + b.im, b.re - a.re}, turned = pg_times(odd, work->turns[k]);
        work->spare[k].re = 0.5f * (a.re + b.re + turned.re);
        work->spare[k].im = 0.5f * (a.im - b.im + turned.im);
    }
}

#endif
