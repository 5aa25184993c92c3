/* The norm of a step's gradients. */
#ifndef PACKGRAD_KERNELS_CLIPPING_H
#define PACKGRAD_KERNELS_CLIPPING_H

#include "../kernel.h"
#include "../squares.h"

/* (g[, the sums so far]): the small and the large sum of a pg_squares. Blocks hold whole runs. */
static inline int pg_sum_squares(pg_call *call) {
    const float *before = call->first ? call->out : pg_optional(call, 1) ? call->operands[1].values : NULL;
    pg_squares squares = {before ? before[0] : 0.0f, before ? before[1] : 0.0f, 0.0f};
    pg_add_squares(&squares, call->operands[0].values, 0, call->rows);
    call->out[0] = squares.small + squares.run;
    call->out[1] = squares.large;
    return pg_is_finite(squares.large) ? PG_OK : PG_NON_FINITE;
}

#endif
