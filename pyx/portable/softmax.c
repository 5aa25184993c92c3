#include "probabilities.h"

/* (x). ints: the length of a row */
static int pg_kernel_softmax(pg_call *call) {
    const int32_t length = call->ints[0];
    for (int32_t row = 0; row < call->rows; row++)
        pg_probabilities(call->operands[0].values + row * length, length, call->out + row * length);
    return PG_OK;
}
