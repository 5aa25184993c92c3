#include "kernel.h"

/* (p, v), with the velocity from after the step. */
static int pg_kernel_descend(pg_call *call) {
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = call->operands[0].values[i] - call->clock->lr * call->operands[1].values[i];
    return PG_OK;
}
