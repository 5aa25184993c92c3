/* The norm of a result that comes in pieces, for both funnels. Where they end changes no sum. */
#ifndef PACKGRAD_BLENDING_H
#define PACKGRAD_BLENDING_H

#include <math.h>
#include <stdint.h>

/* A blend fails rather than store more. The product of two larger weights would not be finite. */
#define PG_RUNAWAY 1e20f

/* A device's doubles are slow, so runs of squares that cannot overflow are first added in float. */
#define PG_RUN_OF_SQUARES 64
#define PG_SAFE_TO_SQUARE 0x1p60f

typedef struct {
    double total;
    float run;
} pg_squares;

static inline void pg_add_squares(pg_squares *squares, const float *values, intptr_t first, intptr_t count) {
    float run = squares->run;
    for (intptr_t i = 0; i < count; i++) {
        if (fabsf(values[i]) <= PG_SAFE_TO_SQUARE) run += values[i] * values[i];
        else squares->total += (double)values[i] * (double)values[i];
        if ((first + i + 1) % PG_RUN_OF_SQUARES == 0) {
            squares->total += (double)run;
            run = 0.0f;
        }
    }
    squares->run = run;
}

/* What brings the norm of the values times `gain` down to `most`, with clip_grad_norm_'s 1e-6. */
static inline float pg_clipping_factor(const pg_squares *squares, float gain, float most) {
    const double norm = sqrt(squares->total + (double)squares->run) * (double)fabsf(gain) + 1e-6;
    return norm > (double)most ? (float)((double)most / norm) : 1.0f;
}

#endif
