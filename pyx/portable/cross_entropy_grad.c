#include "probabilities.h"

/* (logits, target) */
static int pg_kernel_cross_entropy_grad(pg_call *call) {
    pg_probabilities(call->operands[0].values, call->out_size, call->out);
    for (int32_t i = 0; i < call->out_size; i++) call->out[i] -= call->operands[1].values[i];
    return PG_OK;
}
