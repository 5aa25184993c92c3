#include "updates.h"

static int pg_kernel_sgd_weights(pg_call *call) { return pg_apply_sgd(call, 1); }
