/* Many processors take a hundred times as long on subnormal numbers, and gradients do get that
 * small. A tape therefore runs with them flushed to zero, and restores the mode when it returns. */
#ifndef PACKGRAD_SUBNORMALS_H
#define PACKGRAD_SUBNORMALS_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#define PG_FLUSH_SUBNORMALS UINT64_C(0x8040)
static inline uint64_t pg_float_mode(void) { return _mm_getcsr(); }
static inline void pg_set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define PG_FLUSH_SUBNORMALS (UINT64_C(1) << 24)
static inline uint64_t pg_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void pg_set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }
#else
#define PG_FLUSH_SUBNORMALS UINT64_C(0)
static inline uint64_t pg_float_mode(void) { return 0; }
static inline void pg_set_float_mode(uint64_t mode) { (void)mode; }
#endif

#endif
