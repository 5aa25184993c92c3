#include "kernel.h"

/* (x). reals: p, the gain of what is kept */
static int pg_kernel_drop(pg_call *call) {
    const float p = (float)call->reals[0], gain = (float)call->reals[1], factor = call->integer ? 1.0f : gain;
    const uint32_t key = pg_noise_key(call->clock->seed, call->clock->tick, call->stream);
    for (int32_t i = 0; i < call->rows; i++)
        call->out[i] = pg_noise(key, call->first + i) < p ? 0.0f : call->operands[0].values[i] * factor;
    call->scale *= gain;
    return PG_OK;
}
