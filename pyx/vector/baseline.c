/* The primitives for any processor, and the list of tables that this one can run. */
#define PG_TABLE pg_baseline
#define PG_TABLE_NAME "baseline"
#include "body.h"

extern const pg_primitives pg_avx2, pg_neon;

const pg_primitives *pg_usable_primitives(int index) {
    if (index == 0) return &pg_baseline;
#if defined(__x86_64__)
    if (index == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &pg_avx2;
#elif defined(__aarch64__)
    if (index == 1) return &pg_neon;
#endif
    return NULL;
}
