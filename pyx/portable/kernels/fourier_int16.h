/* The Fourier transform of 512 real readings in 16 bits, in place. Each step divides by its radix, and rounds
 * just where KISS FFT does, since models were trained on the features that come from those bits. */
#ifndef PACKGRAD_KERNELS_FOURIER_INT16_H
#define PACKGRAD_KERNELS_FOURIER_INT16_H

#include "../kernel.h"

#define PG_PAIRS 256

/* It holds two readings, then a complex number, and at last a bin's power. */
typedef union {
    int16_t parts[2];
    uint32_t power;
} pg_cell;

typedef struct {
    int32_t re, im;
} pg_pair;

static inline pg_pair pg_pair_of(int32_t re, int32_t im) {
    const pg_pair pair = {re, im};
    return pair;
}

/* Where readings 2 * pair and 2 * pair + 1 are put: its digits in base 4, backwards. */
static inline int32_t pg_cell_of(int32_t pair) {
    return (pair & 3) << 6 | (pair & 12) << 2 | (pair >> 2 & 12) | pair >> 6;
}

static inline int16_t pg_from_q15(int32_t product) { return (int16_t)((product + (1 << 14)) >> 15); }

static inline pg_pair pg_pair_over(int32_t re, int32_t im, int32_t radix) {
    return pg_pair_of(pg_from_q15(re * (INT16_MAX / radix)), pg_from_q15(im * (INT16_MAX / radix)));
}

static inline pg_pair pg_quarter_of(const pg_cell *cell) { return pg_pair_over(cell->parts[0], cell->parts[1], 4); }

/* Times exp(-pi i k / PG_PAIRS), whose two parts `turns` has in units of 1 / INT16_MAX. */
static inline pg_pair pg_pair_turned(pg_pair a, const int16_t *turns, int32_t k) {
    const int32_t re = turns[2 * k], im = turns[2 * k + 1];
    return pg_pair_of(pg_from_q15(a.re * re - a.im * im), pg_from_q15(a.re * im + a.im * re));
}

static inline void pg_fill_cell(pg_cell *cell, int32_t re, int32_t im) {
    cell->parts[0] = (int16_t)re;
    cell->parts[1] = (int16_t)im;
}

/* Joins each four neighbouring transforms of `done` cells. */
static inline void pg_join_fours(pg_cell *cells, const int16_t *turns, int32_t done) {
    for (int32_t first = 0; first < done; first++) {
        const int32_t angle = first * (PG_PAIRS / 2 / done);
        for (int32_t at = first; at < PG_PAIRS; at += 4 * done) {
            pg_cell *const cell = cells + at;
            const pg_pair a = pg_quarter_of(cell);
            pg_pair b = pg_quarter_of(cell + done), c = pg_quarter_of(cell + 2 * done),
                    d = pg_quarter_of(cell + 3 * done);
            if (angle) {
                b = pg_pair_turned(b, turns, angle);
                c = pg_pair_turned(c, turns, 2 * angle);
                d = pg_pair_turned(d, turns, 3 * angle);
            }
            const pg_pair even = {a.re + c.re, a.im + c.im}, odd = {b.re + d.re, b.im + d.im};
            const pg_pair rest = {a.re - c.re, a.im - c.im}, across = {b.im - d.im, d.re - b.re};
            pg_fill_cell(cell, even.re + odd.re, even.im + odd.im);
            pg_fill_cell(cell + done, rest.re + across.re, rest.im + across.im);
            pg_fill_cell(cell + 2 * done, even.re - odd.re, even.im - odd.im);
            pg_fill_cell(cell + 3 * done, rest.re - across.re, rest.im - across.im);
        }
    }
}

static inline uint32_t pg_power_of_half(int32_t re, int32_t im) {
    return (uint32_t)((re >> 1) * (re >> 1)) + (uint32_t)((im >> 1) * (im >> 1));
}

/* Leaves the power of bin k in cell k, for k from 1 on. */
PG_APART void pg_int16_powers(pg_cell *cells, const int16_t *turns) {
    for (int32_t done = 1; done < PG_PAIRS; done *= 4) pg_join_fours(cells, turns, done);
    for (int32_t k = 1; k <= PG_PAIRS / 2; k++) {
        pg_cell *const low = cells + k, *const high = cells + PG_PAIRS - k;
        const pg_pair a = pg_pair_over(low->parts[0], low->parts[1], 2);
        const pg_pair b = pg_pair_over(high->parts[0], (int16_t)-high->parts[1], 2);
        const pg_pair even = {a.re + b.re, a.im + b.im};
        const pg_pair odd = pg_pair_turned(pg_pair_of(a.re - b.re, a.im - b.im), turns, k + PG_PAIRS / 2);
        low->power = pg_power_of_half(even.re + odd.re, even.im + odd.im);
        high->power = pg_power_of_half(even.re - odd.re, odd.im - even.im);
    }
}

#endif
