#include "updates.h"

static int pg_kernel_sgd_velocity(pg_call *call) { return pg_apply_sgd(call, 0); }
