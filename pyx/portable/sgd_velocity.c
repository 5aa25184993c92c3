#include "updates.h"

/* (g, p, v) */
static int pg_kernel_sgd_velocity(pg_call *call) {
    const pg_sgd rule = pg_sgd_of(call);
    const pg_operand *in = call->operands;
    for (int32_t i = 0; i < call->rows; i++) call->out[i] = pg_sgd_velocity(&rule, in[1].values[i], in[0].values[i], in[2].values[i]);
    return PG_OK;
}
