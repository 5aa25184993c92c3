#include "curves.h"
#include "kernel.h"

/* (dy, x or y). ints: which curve */
static int pg_kernel_curve_grad(pg_call *call) {
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = call->operands[0].values[i] * pg_curve_slope(call->ints[0], call->operands[1].values[i]);
    return PG_OK;
}
