#include "kernel.h"

/* (x). reals: slope, ceiling */
static int pg_kernel_rectify(pg_call *call) {
    const float *x = call->operands[0].values;
    const float slope = (float)call->reals[0], ceiling = (float)call->reals[1];
    for (int32_t i = 0; i < call->rows; i++) {
        const float value = x[i] < 0 ? (slope == 0 ? 0.0f : x[i] * slope) : x[i];
        call->out[i] = ceiling < value ? ceiling : value;
    }
    return PG_OK;
}
