#include "sums.h"

/* (dy, y). ints: the length of a row */
static int pg_kernel_softmax_grad(pg_call *call) {
    const int32_t length = call->ints[0];
    const float *dy = call->operands[0].values, *y = call->operands[1].values;
    for (int32_t first = 0; first < call->rows * length; first += length) {
        pg_sum sum = {0.0f, 0};
        pg_add_products(call, &sum, dy + first, 1, y + first, 1, length);
        for (int32_t i = first; i < first + length; i++) call->out[i] = y[i] * (dy[i] - sum.real);
    }
    return PG_OK;
}
