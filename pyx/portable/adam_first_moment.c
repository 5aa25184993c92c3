#include "updates.h"

/* (g, m) */
static int pg_kernel_adam_first_moment(pg_call *call) {
    const pg_adam rule = pg_adam_of(call);
    const pg_operand *in = call->operands;
    for (int32_t i = 0; i < call->rows; i++) call->out[i] = pg_adam_first(&rule, in[0].values[i], in[1].values[i]);
    return PG_OK;
}
