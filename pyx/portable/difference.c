#include "kernel.h"

/* (y, target). reals: factor */
static int pg_kernel_difference(pg_call *call) {
    const float factor = (float)call->reals[0];
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = factor * (call->operands[0].values[i] - call->operands[1].values[i]);
    return PG_OK;
}
