/* Reading a long operand a run at a time. */
#ifndef PACKGRAD_KERNELS_VIEWS_H
#define PACKGRAD_KERNELS_VIEWS_H

#include "../kernel.h"

/* The first element beyond those that the last `pg_view` of the operand shows. */
static inline int32_t pg_end_of_view(const pg_call *call, int index) {
    const pg_operand *operand = &call->operands[index];
    return operand->width ? operand->start + operand->width : INT32_MAX;
}

#endif
