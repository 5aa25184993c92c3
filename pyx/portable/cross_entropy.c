#include "probabilities.h"

/* (logits, target[, probabilities]). A probability too small to trust gives way to the logits. */
static int pg_kernel_cross_entropy(pg_call *call) {
    const int32_t classes = call->operands[0].size;
    const float *logits = call->operands[0].values, *target = call->operands[1].values;
    const pg_operand *y = pg_optional(call, 2);
    const float largest = pg_largest_of(logits, classes);
    float total = 0.0f, loss = 0.0f;
    for (int32_t i = 0; i < classes; i++) total += expf(logits[i] - largest);
    for (int32_t i = 0; i < classes; i++)
        if (target[i] != 0)
            loss -= target[i] * (y && y->values[i] >= 1e-7f ? logf(y->values[i]) : logits[i] - largest - logf(total));
    *call->out = loss;
    return pg_is_finite(loss) ? PG_OK : PG_NON_FINITE;
}
