#include "updates.h"

/* (g, p[, v]), with the velocity from before the step. */
static int pg_kernel_sgd_weights(pg_call *call) {
    const pg_sgd rule = pg_sgd_of(call);
    const float *g = call->operands[0].values, *p = call->operands[1].values;
    const pg_operand *v = pg_optional(call, 2);
    for (int32_t i = 0; i < call->rows; i++) call->out[i] = p[i] - rule.lr * pg_sgd_velocity(&rule, p[i], g[i], v ? v->values[i] : 0.0f);
    return PG_OK;
}
