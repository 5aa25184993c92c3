/* Softsign's kernels for export_c. A row is one element. */
#include <math.h>

#include "kernel.h"

/* (x) */
static int softsign_forward(pg_call *call) {
    const float *x = call->operands[0].values;
    for (int32_t i = 0; i < call->rows; i++) call->out[i] = x[i] / (1.0f + fabsf(x[i]));
    return PG_OK;
}

/* (dy, x) */
static int softsign_grad(pg_call *call) {
    const float *dy = call->operands[0].values, *x = call->operands[1].values;
    for (int32_t i = 0; i < call->rows; i++) {
        const float divisor = 1.0f + fabsf(x[i]);
        call->out[i] = dy[i] / (divisor * divisor);
    }
    return PG_OK;
}
