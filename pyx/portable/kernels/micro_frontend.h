/* The features of TensorFlow Lite Micro's audio front end, to the bit: the magnitudes in mel bands, less an
 * estimate of the noise, with a gain that falls as the noise rises, and then their logarithm. */
#ifndef PACKGRAD_KERNELS_MICRO_FRONTEND_H
#define PACKGRAD_KERNELS_MICRO_FRONTEND_H

#include "fourier_int16.h"
#include "views.h"

#define PG_MICRO_BANDS 40
#define PG_MICRO_WINDOW 480

typedef struct {
    int32_t frames, step;
    int32_t skip;     /* the frames that begin before a stream does */
    float unit;       /* what a feature of 1 is worth */
    float grid_scale; /* if not 0, the result is bytes on this grid */
    int32_t code_of_zero;
    const int16_t *turns, *window; /* the window has 12 bits after the point */
    const int16_t *edges, *shares; /* as in a pg_mel; shares have 12 bits after the point */
    const int16_t *gains;          /* for each length in bits of the noise, the three terms of a parabola */
    const int16_t *log_bends;      /* how far log2(1 + x) lies above x, at 129 points, with 16 bits after the point */
} pg_micro;

/* All that lasts from one frame to the next. It starts as zeros. */
typedef struct {
    uint32_t noise[PG_MICRO_BANDS]; /* with 10 bits after the point */
    int32_t skipped;
} pg_micro_state;

typedef struct {
    pg_cell cells[PG_PAIRS];
    float features[PG_MICRO_BANDS];
    pg_micro_state fresh; /* only where no stream keeps one */
} pg_micro_work;

static inline int32_t pg_bit_length(uint32_t x) {
    int32_t length = 0;
    for (int32_t bits = 16; bits > 1; bits /= 2)
        if (x >> bits) x >>= bits, length += bits;
    return length + (x > 1 ? 2 : (int32_t)x);
}

static inline int32_t pg_nearest_int16(float x) {
    if (fabsf(x) < INT16_MAX + 0.5f) return pg_round_half_away(x);
    return x > 0 ? INT16_MAX : INT16_MIN;
}

/* Puts the windowed frame into the cells, shifted up as far as 16 bits allow. Returns that shift, or -1 for a
 * reading that is no finite number. */
PG_APART int32_t pg_micro_window(const pg_call *call, const pg_micro *micro, int32_t start, pg_cell *cells) {
    uint32_t magnitudes = 0;
    memset(cells, 0, PG_PAIRS * sizeof *cells);
    for (int32_t n = 0; n < PG_MICRO_WINDOW;) {
        const float *reading = pg_view(call, 0, start + n);
        for (const int32_t end = pg_least(PG_MICRO_WINDOW, pg_end_of_view(call, 0) - start); n < end; n++, reading++) {
            if (!pg_is_finite(*reading)) return -1;
            const int32_t windowed = pg_nearest_int16(*reading) * micro->window[n] >> 12;
            cells[pg_cell_of(n >> 1)].parts[n & 1] = (int16_t)windowed;
            magnitudes |= (uint32_t)(windowed < 0 ? -windowed : windowed);
        }
    }
    /* The original overlooks INT16_MIN, whose magnitude does not fit, and lets the shift wrap it to 0. */
    const int32_t shift = 15 - pg_bit_length(magnitudes & INT16_MAX);
    for (pg_cell *cell = cells; shift && cell < cells + PG_PAIRS; cell++)
        pg_fill_cell(cell, cell->parts[0] * (1 << shift), cell->parts[1] * (1 << shift));
    return shift;
}

/* The nearest whole root. As in the original, that of a sum of 32 bits stays within 16. */
static inline uint32_t pg_nearest_root(uint64_t sum) {
    const uint32_t high = (uint32_t)(sum >> 32);
    const int32_t length = high ? 32 + pg_bit_length(high) : pg_bit_length((uint32_t)sum);
    uint32_t root = 0;
    for (uint32_t bit = UINT32_C(1) << length / 2; bit; bit >>= 1)
        if ((uint64_t)(root | bit) * (root | bit) <= sum) root |= bit;
    return root + (sum - (uint64_t)root * root > root && root != UINT16_MAX);
}

/* Moves the noise towards the magnitude, and gives what lies above it, but at least 5%. */
static inline uint32_t pg_above_noise(uint32_t magnitude, uint32_t *noise, int32_t band) {
    const uint32_t one = 1 << 14, rate = band % 2 ? one * 60 / 1000 : one * 25 / 1000, fine = magnitude << 10;
    *noise = (uint32_t)(((uint64_t)fine * rate + (uint64_t)*noise * (one - rate)) >> 14);
    const uint32_t above = fine > *noise ? (fine - *noise) >> 10 : 0;
    const uint32_t least = (uint32_t)((uint64_t)magnitude * (one * 5 / 100) >> 14);
    return above > least ? above : least;
}

/* The signal over the noise. Below a ratio of 2 it is squared, and from there on it rises in a line. */
static inline uint32_t pg_gained(uint32_t signal, uint32_t noise, const int16_t *gains) {
    const int32_t length = pg_bit_length(noise);
    const int32_t along = (int32_t)((length > 11 ? noise >> (length - 11) : noise << (11 - length)) & 1023);
    const int16_t *terms = gains + 3 * length;
    const int32_t slope = (terms[2] * along >> 5) + terms[1] * 32;
    const uint32_t gain = (uint32_t)(int16_t)(terms[0] + pg_from_q15(slope * along));
    const uint32_t ratio = (uint32_t)((uint64_t)signal * gain >> 6); /* with 12 bits after the point */
    return ratio < 2 << 12 ? ratio * ratio >> 20 : (ratio >> 6) - 64;
}

/* 64 times the natural logarithm, or 0. */
static inline uint32_t pg_whole_log(uint32_t x, const int16_t *bends) {
    const uint32_t log_of_two = 45426, half = 1 << 15; /* these have 16 bits after the point */
    if (x < 2) return 0;
    const int32_t whole = pg_bit_length(x) - 1, rest = (int32_t)(x << (31 - whole) >> 15 & 0xFFFF);
    const int16_t *bend = bends + (rest >> 9);
    const int32_t binary = (whole << 16) + rest + bend[0] + ((bend[1] - bend[0]) * (rest & 511) >> 16);
    return ((uint32_t)(((uint64_t)log_of_two * (uint32_t)binary + half) >> 16) * 64 + half) >> 16;
}

/* The step for one frame, from reading `start` on. It fills the features, and moves the noise. */
PG_APART int pg_micro_frame(const pg_call *call, const pg_micro *micro, int32_t start, uint32_t *noise) {
    pg_micro_work *const work = (pg_micro_work *)call->work;
    const int32_t shift = pg_micro_window(call, micro, start, work->cells);
    uint64_t falling = 0;
    if (shift < 0) return PG_NON_FINITE;
    pg_int16_powers(work->cells, micro->turns);
    for (int32_t band = -1; band < PG_MICRO_BANDS; band++) {
        uint64_t rising = 0;
        for (int32_t k = micro->edges[band + 1]; k < micro->edges[band + 2]; k++) {
            rising += (uint64_t)work->cells[k].power * (uint16_t)micro->shares[2 * k];
            falling += (uint64_t)work->cells[k].power * (uint16_t)micro->shares[2 * k + 1];
        }
        if (band >= 0) {
            const uint32_t signal = pg_above_noise(pg_nearest_root(falling) >> shift, noise + band, band);
            /* The transform divided by 512, and the roots of the shares made up for 64 of that. */
            const uint32_t gained = pg_gained(signal, noise[band], micro->gains) << 3;
            work->features[band] = (float)pg_whole_log(gained, micro->log_bends) * micro->unit;
        }
        falling = rising;
    }
    return PG_OK;
}

/* (x[, a stream's pg_micro_state]), which gives [bands, frames]. */
static inline int pg_micro_frontend(pg_call *call, const pg_micro *micro) {
    pg_micro_work *const work = (pg_micro_work *)call->work;
    const pg_operand *kept = pg_optional(call, 1);
    pg_micro_state *const state = kept ? (pg_micro_state *)(uintptr_t)kept->values : &work->fresh;
    uint8_t codes[PG_MICRO_BANDS];
    if (!kept) memset(state, 0, sizeof *state);
    for (int32_t frame = 0; frame < micro->frames; frame++) {
        if (state->skipped < micro->skip) {
            state->skipped++;
            memset(work->features, 0, sizeof work->features);
        } else if (pg_micro_frame(call, micro, frame * micro->step, state->noise) != PG_OK) {
            return PG_NON_FINITE;
        }
        if (micro->grid_scale > 0) {
            pg_put_on_grid_by_floats(work->features, PG_MICRO_BANDS, micro->grid_scale, micro->code_of_zero, codes);
            for (int32_t band = 0; band < PG_MICRO_BANDS; band++)
                ((uint8_t *)call->out)[band * micro->frames + frame] = codes[band];
        } else {
            for (int32_t band = 0; band < PG_MICRO_BANDS; band++)
                call->out[band * micro->frames + frame] = work->features[band];
        }
    }
    return PG_OK;
}

#endif
