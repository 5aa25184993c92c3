/* The primitives for any processor, and the list of tables that this one can run. */
#define LANES 4
#define PG_TABLE pg_baseline
#define PG_TABLE_NAME "baseline"
#include "body.h"

#if defined(__x86_64__)
#include "x86_features.h"
#endif

extern const pg_primitives pg_avx2, pg_avx512, pg_avx512vnni, pg_neon;

const pg_primitives *pg_usable_primitives(int index) {
    if (index == 0) return &pg_baseline;
#if defined(__x86_64__)
    static const pg_primitives *const by_level[] = {&pg_baseline, &pg_avx2, &pg_avx512, &pg_avx512vnni};
    if (index <= x86_level()) return by_level[index];
#elif defined(__aarch64__)
    if (index == 1) return &pg_neon;
#endif
    return NULL;
}
