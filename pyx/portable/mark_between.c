#include "kernel.h"

/* (x): one bit for each element, whether 0 < x < ceiling. reals: ceiling */
static int pg_kernel_mark_between(pg_call *call) {
    const float *x = call->operands[0].values;
    const float ceiling = (float)call->reals[0];
    uint8_t *mask = (uint8_t *)call->out + call->first / 8;
    memset(mask, 0, (size_t)(call->rows + 7) / 8);
    for (int32_t i = 0; i < call->rows; i++) mask[i / 8] |= (uint8_t)((x[i] > 0 && x[i] < ceiling) << i % 8);
    return PG_OK;
}
