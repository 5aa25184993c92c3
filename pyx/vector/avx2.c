/* The primitives for x86-64 with AVX2 and FMA. Only this file is compiled for them. */
#if defined(__x86_64__)
#define PG_X86_TARGET "avx2,fma"
#define LANES 8
#define PG_TABLE pg_avx2
#define PG_TABLE_NAME "avx2"
#include "body.h"
#endif
