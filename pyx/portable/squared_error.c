#include "kernel.h"

/* (y, target): the mean squared error. */
static int pg_kernel_squared_error(pg_call *call) {
    const float *y = call->operands[0].values, *target = call->operands[1].values;
    double total = 0;
    for (int32_t i = 0; i < call->operands[0].size; i++) total += (y[i] - target[i]) * (y[i] - target[i]);
    *call->out = (float)(total / call->operands[0].size);
    return pg_is_finite(*call->out) ? PG_OK : PG_NON_FINITE;
}
