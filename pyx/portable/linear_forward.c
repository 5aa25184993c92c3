#include "sums.h"

/* (x, weight[, bias]). ints: vectors, inputs, outputs */
static int pg_kernel_linear_forward(pg_call *call) {
    const int32_t vectors = call->ints[0], inputs = call->ints[1], outputs = call->ints[2];
    const pg_operand *x = &call->operands[0];
    pg_choose_product(call);
    for (int32_t vector = 0; vector < vectors; vector++)
        for (int32_t r = 0, row = call->first; r < call->rows; r++, row++) {
            pg_sum sum = {0.0f, 0};
            pg_add_products(call, &sum, x->values + vector * inputs, 1, call->operands[1].values + r * inputs, 1, inputs);
            call->out[vector * outputs + row] = pg_finish(call, x->scale, sum, pg_optional(call, 2), row);
        }
    return PG_OK;
}
