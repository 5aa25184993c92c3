/* The Fourier transform of 2 * half real readings, for any `half`. */
#ifndef PACKGRAD_KERNELS_FOURIER_H
#define PACKGRAD_KERNELS_FOURIER_H

#include "../kernel.h"

typedef struct {
    float re, im;
} pg_complex;

typedef struct {
    int32_t half;
    const float *turns;         /* the two parts of exp(-pi i k / half), for k up to half */
    pg_complex *values, *spare; /* half + 1 of each */
} pg_transform;

static inline pg_transform pg_prepare_transform(void *scratch, int32_t half, const float *turns) {
    const pg_transform work = {half, turns, (pg_complex *)scratch, (pg_complex *)scratch + half + 1};
    return work;
}

/* Where the readings are put. Even and odd ones go through one transform of half the length, as real and
 * imaginary parts. */
static inline float *pg_frame_of(const pg_transform *work) { return (float *)(void *)work->values; }

static inline pg_complex pg_complex_of(float re, float im) {
    const pg_complex number = {re, im};
    return number;
}

static inline pg_complex pg_plus(pg_complex a, pg_complex b) { return pg_complex_of(a.re + b.re, a.im + b.im); }
static inline pg_complex pg_minus(pg_complex a, pg_complex b) { return pg_complex_of(a.re - b.re, a.im - b.im); }

static inline pg_complex pg_times(pg_complex a, pg_complex b) {
    return pg_complex_of(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

static inline pg_complex pg_listed_turn(const pg_transform *work, int32_t k) {
    return pg_complex_of(work->turns[2 * k], work->turns[2 * k + 1]);
}

/* exp(-pi i k / half), for k below 2 * half. */
static inline pg_complex pg_turn(const pg_transform *work, int32_t k) {
    if (k < work->half) return pg_listed_turn(work, k);
    const pg_complex opposite = pg_listed_turn(work, k - work->half);
    return pg_complex_of(-opposite.re, -opposite.im);
}

/* A pass of Stockham's transform goes from `values` to `spare`. `done` is the product of the earlier radices. */
PG_INLINE void pg_pass_of_four(const pg_transform *work, int32_t done) {
    const int32_t apart = work->half / 4;
    const pg_complex *in = work->values;
    pg_complex *out = work->spare;
    for (int32_t first = 0; first < apart; first += done, out += 3 * done) {
        const pg_complex once = pg_listed_turn(work, 2 * first), twice = pg_listed_turn(work, 4 * first);
        const pg_complex thrice = pg_turn(work, 6 * first), *const end = in + done;
        do {
            const pg_complex a = in[0], b = in[apart], c = in[2 * apart], d = in[3 * apart];
            const pg_complex even = pg_plus(a, c), odd = pg_plus(b, d), rest = pg_minus(a, c);
            const pg_complex across = pg_complex_of(b.im - d.im, d.re - b.re);
            out[0] = pg_plus(even, odd);
            out[done] = pg_times(pg_plus(rest, across), once);
            out[2 * done] = pg_times(pg_minus(even, odd), twice);
            out[3 * done] = pg_times(pg_minus(rest, across), thrice);
        } while (out++, ++in != end);
    }
}

static inline void pg_sum_and_difference(pg_complex a, pg_complex b, pg_complex *sum, pg_complex *difference) {
    *sum = pg_plus(a, b);
    *difference = pg_minus(a, b);
}

/* A pass of two is the last, so it turns nothing. */
static inline void pg_pass_of_two(const pg_transform *work, int32_t done) {
    const pg_complex *a = work->values, *b = a + done;
    pg_complex *sums = work->spare, *differences = sums + done;
    PG_FOR_EACH(q, done, pg_sum_and_difference(a[q], b[q], sums + q, differences + q));
}

static inline void pg_odd_pass(const pg_transform *work, int32_t done, int32_t radix) {
    const int32_t apart = work->half / radix;
    for (int32_t first = 0; first < apart; first += done)
        for (int32_t j = 0; j < radix; j++)
            for (int32_t q = 0; q < done; q++) {
                const pg_complex *in = work->values + first + q;
                pg_complex sum = in[0];
                for (int32_t k = 1, share = j; k < radix; k++, share += share + j < radix ? j : j - radix)
                    sum = pg_plus(sum, pg_times(in[k * apart], pg_turn(work, 2 * share * apart)));
                work->spare[first * radix + j * done + q] = pg_times(sum, pg_turn(work, 2 * first * j));
            }
}

/* Transforms `half` values, a factor at a time. It swaps the two arrays as it goes. */
PG_APART void pg_fourier(pg_transform *work) {
    for (int32_t left = work->half, done = 1, odd = 3; left > 1; done = work->half / left) {
        pg_complex *const from = work->values;
        if (left % 4 == 0) {
            if (done == 1) pg_pass_of_four(work, 1); /* compiled apart, it has no inner loop */
            else pg_pass_of_four(work, done);
            left /= 4;
        } else if (left == 2) {
            pg_pass_of_two(work, done);
            left = 1;
        } else {
            while (left % odd) odd += 2;
            pg_odd_pass(work, done, odd);
            left /= odd;
        }
        work->values = work->spare;
        work->spare = from;
    }
}

/* Uses up the readings, and leaves bins 0 to `half` in `spare`. They are those of twice the readings, which
 * the tables of windows allow for. */
static inline void pg_real_fourier(pg_transform *work) {
    const int32_t half = work->half;
    pg_fourier(work);
    work->values[half] = work->values[0];
    for (int32_t k = 0; 2 * k <= half; k++) {
        const pg_complex a = work->values[k], b = work->values[half - k], even = {a.re + b.re, a.im - b.im};
        const pg_complex odd = pg_times(pg_complex_of(a.im + b.im, b.re - a.re), pg_listed_turn(work, k));
        work->spare[k] = pg_plus(even, odd);
        work->spare[half - k] = pg_complex_of(even.re - odd.re, odd.im - even.im);
    }
}

#endif
