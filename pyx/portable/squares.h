/* The sum of the squares of values that come in pieces. Where the pieces end changes nothing, no
 * finite values overflow it, and it takes no doubles, which are slow on a device. */
#ifndef PACKGRAD_SQUARES_H
#define PACKGRAD_SQUARES_H

#include <math.h>
#include <stdint.h>

#define PG_RUN_OF_SQUARES 8
/* Larger values are summed apart, in these units. */
#define PG_SAFE_TO_SQUARE 0x1p45f
#define PG_LARGE_UNIT 0x1p85f

typedef struct {
    float small, large;
    float run; /* the small ones since the last multiple of PG_RUN_OF_SQUARES */
} pg_squares;

static inline float pg_squares_of_run(const float *v) {
    return v[0] * v[0] + v[1] * v[1] + v[2] * v[2] + v[3] * v[3] + v[4] * v[4] + v[5] * v[5] + v[6] * v[6] +
           v[7] * v[7];
}

/* `first` values came before these. */
static inline void pg_add_squares(pg_squares *squares, const float *values, intptr_t first, intptr_t count) {
    pg_squares sums = *squares;
    for (intptr_t i = 0; i < count; i++) {
        if ((first + i) % PG_RUN_OF_SQUARES == 0) {
            for (; i + PG_RUN_OF_SQUARES <= count; i += PG_RUN_OF_SQUARES) {
                const float run = pg_squares_of_run(values + i);
                if (!(run <= PG_SAFE_TO_SQUARE * PG_SAFE_TO_SQUARE)) break;
                sums.small += run;
            }
            if (i == count) break;
        }
        if (fabsf(values[i]) <= PG_SAFE_TO_SQUARE) sums.run += values[i] * values[i];
        else sums.large += (values[i] / PG_LARGE_UNIT) * (values[i] / PG_LARGE_UNIT);
        if ((first + i + 1) % PG_RUN_OF_SQUARES == 0) sums.small += sums.run, sums.run = 0.0f;
    }
    *squares = sums;
}

static inline double pg_total_of_squares(const pg_squares *squares) {
    return (double)(squares->small + squares->run) +
           (double)squares->large * ((double)PG_LARGE_UNIT * (double)PG_LARGE_UNIT);
}

#endif
