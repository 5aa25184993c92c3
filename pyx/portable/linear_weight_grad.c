#include "sums.h"

/* (dy, x). ints: vectors, inputs, outputs */
static int pg_kernel_linear_weight_grad(pg_call *call) {
    const int32_t vectors = call->ints[0], inputs = call->ints[1], outputs = call->ints[2];
    const pg_operand *dy = &call->operands[0];
    pg_choose_product(call);
    for (int32_t r = 0; r < call->rows; r++)
        for (int32_t i = 0; i < inputs; i++) {
            pg_sum sum = {0.0f, 0};
            pg_add_products(call, &sum, dy->values + call->first + r, outputs, call->operands[1].values + i, inputs, vectors);
            pg_give(call, r * inputs + i, pg_finish(call, dy->scale, sum, NULL, 0));
        }
    return PG_OK;
}
