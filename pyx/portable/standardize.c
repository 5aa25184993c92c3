#include "kernel.h"

/* (x, mean, std) */
static int pg_kernel_standardize(pg_call *call) {
    const float *x = call->operands[0].values;
    const int32_t length = call->out_size / call->operands[1].size;
    for (int32_t i = 0; i < call->out_size; i++)
        call->out[i] = (x[i] - call->operands[1].values[i / length]) / call->operands[2].values[i / length];
    return PG_OK;
}
