/* The primitives for x86-64 with the AVX-512 of Ice Lake, Zen 4 and later. Only this file is compiled
 * for them. */
#if defined(__x86_64__)
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(                                                                          \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,avx512vnni,fma,bmi,bmi2"))), \
    apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,avx512vnni,fma,bmi,bmi2")
#endif

#define LANES 16
#define VNNI_AND_VBMI 1
#define PG_TABLE pg_avx512vnni
#define PG_TABLE_NAME "avx512vnni"
#include "body.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
