#include "curves.h"
#include "kernel.h"

/* (x). ints: which curve */
static int pg_kernel_curve(pg_call *call) {
    for (int32_t i = 0; i < call->rows; i++) call->out[i] = pg_curve(call->ints[0], call->operands[0].values[i]);
    return PG_OK;
}
