#include "kernel.h"

/* (x) */
static int pg_kernel_identity(pg_call *call) {
    for (int32_t i = 0; i < call->rows; i++) pg_give(call, i, call->operands[0].values[i]);
    return PG_OK;
}
