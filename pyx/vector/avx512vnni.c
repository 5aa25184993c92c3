/* The primitives for x86-64 with the AVX-512 of Ice Lake, Zen 4 and later. Only this file is compiled
 * for them. */
#if defined(__x86_64__)
#define PG_X86_TARGET "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,avx512vnni,fma,bmi,bmi2"
#define LANES 16
#define VNNI_AND_VBMI 1
#define PG_TABLE pg_avx512vnni
#define PG_TABLE_NAME "avx512vnni"
#include "body.h"
#endif
