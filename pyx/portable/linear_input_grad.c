#include "sums.h"

/* (dy, weight). ints: vectors, inputs, outputs */
static int pg_kernel_linear_input_grad(pg_call *call) {
    const int32_t vectors = call->ints[0], inputs = call->ints[1], outputs = call->ints[2];
    const pg_operand *dy = &call->operands[0];
    pg_choose_product(call);
    for (int32_t at = 0; at < vectors * inputs; at++) {
        pg_sum sum = {0.0f, 0};
        if (call->first) sum = pg_resume(call, call->out, at);
        pg_add_products(call, &sum, dy->values + at / inputs * outputs + call->first, 1,
                        call->operands[1].values + at % inputs, inputs, call->rows);
        if (call->first + call->rows < outputs) pg_suspend(call, call->out, at, sum);
        else call->out[at] = pg_finish(call, dy->scale, sum, NULL, 0);
    }
    return PG_OK;
}
