/* The optimizers' coefficients for a call. Operand 0 is the gradient, with the mean factor as scale. */
#ifndef PACKGRAD_UPDATES_H
#define PACKGRAD_UPDATES_H

#include "kernel.h"
#include "update_rules.h"

/* The new velocity or, if it `descends`, parameter.
 * (g[, v][, p]). ints: whether there is a v. reals: momentum, weight decay */
static inline int pg_apply_sgd(pg_call *call, int descends) {
    const pg_sgd rule = {call->operands[0].scale, (float)call->reals[1], (float)call->reals[0], call->clock->lr};
    const pg_operand *v = call->ints[0] ? &call->operands[1] : NULL, *p = pg_optional(call, 1 + call->ints[0]);
    for (int32_t i = 0; i < call->rows; i++) {
        const float weight = p ? p->values[i] : 0.0f;
        const float velocity = pg_sgd_velocity(&rule, weight, call->operands[0].values[i], v ? v->values[i] : 0.0f);
        call->out[i] = descends ? weight - rule.lr * velocity : velocity;
    }
    return PG_OK;
}

/* ints: packed. reals: beta1, beta2, eps, weight decay, the steps before this parameter's first */
static inline pg_adam pg_adam_of(const pg_call *call) {
    const double *r = call->reals;
    return pg_adam_at((double)call->clock->tick - r[4] + 1, call->clock->lr, r[0], r[1], r[2], r[3], call->ints[0],
                      call->operands[0].scale);
}

#endif
