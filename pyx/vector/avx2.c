/* The primitives for x86-64 with AVX2 and FMA. Only this file is compiled for them. */
#if defined(__x86_64__)
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define LANES 8
#define PG_TABLE pg_avx2
#define PG_TABLE_NAME "avx2"
#include "body.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
