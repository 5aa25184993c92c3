/* The primitives for any processor, and the list of tables that this one can run. */
#define LANES 4
#define PG_TABLE pg_baseline
#define PG_TABLE_NAME "baseline"
#include "body.h"

extern const pg_primitives pg_avx2, pg_avx512, pg_avx512vnni, pg_neon;

const pg_primitives *pg_usable_primitives(int index) {
    if (index == 0) return &pg_baseline;
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    if (!(HAS("avx2") && HAS("fma"))) return NULL;
    if (index == 1) return &pg_avx2;
    if (!(HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") && HAS("bmi") && HAS("bmi2")))
        return NULL;
    if (index == 2) return &pg_avx512;
    if (index == 3 && HAS("avx512vnni") && HAS("avx512vbmi") && HAS("avx512vbmi2")) return &pg_avx512vnni;
#elif defined(__aarch64__)
    if (index == 1) return &pg_neon;
#endif
    return NULL;
}
