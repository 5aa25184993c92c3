#include "norms.h"

/* (dy, x, stats). ints: a pg_norm */
static int pg_kernel_norm_weight_grad(pg_call *call) {
    const pg_norm norm = pg_norm_of(call);
    const float *dy = call->operands[0].values, *x = call->operands[1].values;
    if (!call->add) memset(call->out, 0, (size_t)call->out_size * sizeof *call->out);
    for (int32_t i = 0; i < call->operands[0].size; i++)
        call->out[pg_feature(&norm, i)] += dy[i] * pg_normalized(x[i], call->operands[2].values, i / norm.count);
    return PG_OK;
}
