#include "updates.h"

/* (g, p, m, v), with the moments from before the step. */
static int pg_kernel_adam_weights(pg_call *call) {
    const pg_adam rule = pg_adam_of(call);
    const pg_operand *in = call->operands;
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = pg_adam_weight(&rule, in[1].values[i], in[0].values[i], in[2].values[i], in[3].values[i]);
    return PG_OK;
}
