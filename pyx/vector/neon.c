/* The primitives for 64-bit Arm. */
#if defined(__aarch64__)
#include <arm_neon.h>

#define PG_NEON
#define LANES 4
#define PG_TABLE pg_neon
#define PG_TABLE_NAME "neon"
#include "body.h"
#endif
