/* The primitives for x86-64 with the AVX-512 of Skylake and Cascade Lake. Only this file is compiled
 * for them. */
#if defined(__x86_64__)
#define PG_X86_TARGET "avx512f,avx512bw,avx512dq,avx512vl,fma,bmi,bmi2"
#define LANES 16
#define VNNI_AND_VBMI 0
#define PG_TABLE pg_avx512
#define PG_TABLE_NAME "avx512"
#include "body.h"
#endif
