#include "kernel.h"

/* (running, stats). ints: channels, length, whether it is the variance. reals: eps, momentum */
static int pg_kernel_running_update(pg_call *call) {
    const int32_t channels = call->ints[0], length = call->ints[1];
    const float *running = call->operands[0].values;
    for (int32_t channel = 0; channel < channels; channel++) {
        double value = call->operands[1].values[2 * channel + call->ints[2]];
        if (call->ints[2]) value = fmax(1 / (value * value) - call->reals[0], 0) * length / (length - 1);
        call->out[channel] = (float)(running[channel] + call->reals[1] * (value - running[channel]));
    }
    return PG_OK;
}
