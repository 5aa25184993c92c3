#include "norms.h"

/* (x[, weight[, bias]], stats). ints: a pg_norm */
static int pg_kernel_norm_forward(pg_call *call) {
    const pg_norm norm = pg_norm_of(call);
    const pg_operand *x = &call->operands[0];
    const pg_operand *weight = call->operand_count > 2 ? &call->operands[1] : NULL;
    const pg_operand *bias = call->operand_count > 3 ? &call->operands[2] : NULL;
    const float *stats = call->operands[call->operand_count - 1].values;
    float *n = call->out;
    int varies = 0;
    for (int32_t i = 1; i < x->size; i++) varies |= x->values[i] != x->values[0];
    for (int32_t i = 0; i < x->size; i++) n[i] = pg_normalized(x->values[i] * x->scale, stats, i / norm.count);
    if (!call->integer) {
        for (int32_t i = 0; i < x->size; i++) {
            const int32_t feature = pg_feature(&norm, i);
            n[i] = pg_weight_at(weight, feature) * n[i] + (bias ? bias->values[feature] : 0.0f);
        }
        return PG_OK;
    }

    /* n becomes 12-bit codes, which then meet the weight and bias as in a Linear. */
    const float largest = pg_magnitude(n, x->size);
    if (!pg_is_finite(largest)) return PG_NON_FINITE;
    const float gain = varies && largest > 0 && pg_is_finite(2047.0f / largest) ? 2047.0f / largest : 0.0f;
    const float scale = gain > 0 ? 1.0f / gain : 1.0f;
    pg_choose_result(call, scale, gain == 0, bias);
    for (int32_t i = 0; i < x->size; i++) {
        const int32_t feature = pg_feature(&norm, i);
        const pg_sum product = {0.0f, pg_round_half_away(n[i] * gain) * (int32_t)pg_weight_at(weight, feature)};
        call->out[i] = pg_finish(call, scale, product, bias, feature);
    }
    return PG_OK;
}
