#include "updates.h"

/* (g, v) */
static int pg_kernel_adam_second_moment(pg_call *call) {
    const pg_adam rule = pg_adam_of(call);
    const pg_operand *in = call->operands;
    for (int32_t i = 0; i < call->rows; i++) {
        const float v = pg_adam_second(&rule, in[0].values[i], in[1].values[i]);
        call->out[i] = rule.packed ? sqrtf(v) : v;
    }
    return PG_OK;
}
