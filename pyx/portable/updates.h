/* The optimizers' coefficients for a call. Operand 0 is the gradient, with the mean factor as scale. */
#ifndef PACKGRAD_UPDATES_H
#define PACKGRAD_UPDATES_H

#include "kernel.h"
#include "update_rules.h"

/* reals: momentum, weight decay */
static inline pg_sgd pg_sgd_of(const pg_call *call) {
    const pg_sgd rule = {call->operands[0].scale, (float)call->reals[1], (float)call->reals[0], call->clock->lr};
    return rule;
}

/* ints: packed. reals: beta1, beta2, eps, weight decay, the steps before this parameter's first */
static inline pg_adam pg_adam_of(const pg_call *call) {
    const double *r = call->reals;
    return pg_adam_at((double)call->clock->tick - r[4] + 1, call->clock->lr, r[0], r[1], r[2], r[3], call->ints[0],
                      call->operands[0].scale);
}

#endif
