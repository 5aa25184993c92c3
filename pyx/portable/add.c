#include "kernel.h"

/* (a, b) */
static int pg_kernel_add(pg_call *call) {
    for (int32_t i = 0; i < call->rows; i++) call->out[i] = call->operands[0].values[i] + call->operands[1].values[i];
    return PG_OK;
}
