#include "norms.h"

/* (dy, x, stats[, weight]). ints: a pg_norm */
static int pg_kernel_norm_input_grad(pg_call *call) {
    const pg_norm norm = pg_norm_of(call);
    const float *dy = call->operands[0].values, *x = call->operands[1].values, *stats = call->operands[2].values;
    const pg_operand *weight = pg_optional(call, 3);
    for (int32_t block = 0; block < norm.blocks; block++) {
        const int32_t first = block * norm.count, end = first + norm.count;
        float mean_g = 0.0f, mean_gn = 0.0f;
        for (int32_t i = first; i < end; i++) {
            const float g = dy[i] * pg_weight_at(weight, pg_feature(&norm, i));
            mean_g += g;
            mean_gn += g * pg_normalized(x[i], stats, block);
        }
        mean_g /= (float)norm.count;
        mean_gn /= (float)norm.count;
        for (int32_t i = first; i < end; i++) {
            const float g = dy[i] * pg_weight_at(weight, pg_feature(&norm, i));
            call->out[i] = stats[2 * block + 1] * ((g - mean_g) - pg_normalized(x[i], stats, block) * mean_gn);
        }
    }
    return PG_OK;
}
