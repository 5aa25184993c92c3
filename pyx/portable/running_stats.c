#include "norms.h"

/* (running mean, running variance). reals: eps */
static int pg_kernel_running_stats(pg_call *call) {
    pg_take_running(call, (float)call->reals[0]);
    return PG_OK;
}
