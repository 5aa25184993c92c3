#include "kernel.h"

/* (dy, mask). reals: slope */
static int pg_kernel_pass_marked(pg_call *call) {
    const float *dy = call->operands[0].values;
    const uint8_t *mask = (const uint8_t *)call->operands[1].values;
    const float slope = (float)call->reals[0];
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = pg_read_field(mask, call->first + i, 1) ? dy[i] : slope == 0 ? 0.0f : dy[i] * slope;
    return PG_OK;
}
