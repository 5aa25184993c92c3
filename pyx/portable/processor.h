/* The few steps of integer arithmetic for which a processor may have instructions of its own.
 *
 * Each is plain C99 as well, with the same result. Define PG_PLAIN_C to get that on any core. */
#ifndef PACKGRAD_PROCESSOR_H
#define PACKGRAD_PROCESSOR_H

#include <stdint.h>
#include <string.h>

/* An inner loop needs every register, so it stays apart from its callers and swallows its callees.
 * An unoptimized build inlines nothing, and would keep the unused functions that are not `inline`. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define PG_APART static __attribute__((noinline, unused))
#define PG_INLINE static inline __attribute__((always_inline))
#else
#define PG_APART static inline
#define PG_INLINE static inline
#endif

/* Four codes less their zero, in the order 0, 2, 1, 3: that is how a word of bytes widens. */
typedef union {
    int16_t at[4];
    uint64_t all;
} pg_quad;

PG_INLINE uint32_t pg_place_in_quad(uint32_t index) { return 0xD8u >> 2 * (index & 3) & 3; }

/* A sum for each of four quads that lie side by side. */
typedef struct {
    int32_t a, b, c, d;
} pg_four_sums;

/* No instruction. It keeps the compiler from loading ahead until it runs out of registers. */
PG_INLINE pg_four_sums pg_in_registers(pg_four_sums sums) {
#ifdef __GNUC__
    __asm__ volatile("" : "+r"(sums.a), "+r"(sums.b), "+r"(sums.c), "+r"(sums.d) : : "memory");
#endif
    return sums;
}

PG_INLINE pg_four_sums pg_add_terms(pg_four_sums sums, const pg_quad *x, int place, int32_t weight) {
    sums.a += x[0].at[place] * weight;
    sums.b += x[1].at[place] * weight;
    sums.c += x[2].at[place] * weight;
    sums.d += x[3].at[place] * weight;
    return pg_in_registers(sums);
}

/* Adds ax, ay, bx and by. */
PG_INLINE pg_four_sums pg_add_crossed(pg_four_sums sums, const int16_t *a, const int16_t *b, const int16_t *x,
                                      const int16_t *y) {
    sums.a += (int32_t)*a * *x;
    sums.b += (int32_t)*a * *y;
    sums.c += (int32_t)*b * *x;
    sums.d += (int32_t)*b * *y;
    return pg_in_registers(sums);
}

#if defined(__GNUC__) && defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && !defined(PG_PLAIN_C)

typedef struct {
    uint32_t even, odd;
} pg_four_weights;

PG_INLINE pg_four_weights pg_load_weights(const int8_t *weights) {
    pg_four_weights w;
    uint32_t word;
    memcpy(&word, weights, sizeof word);
    __asm__("sxtb16 %0, %1" : "=r"(w.even) : "r"(word));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(w.odd) : "r"(word));
    return w;
}

PG_INLINE int32_t pg_add_pair(int32_t sum, uint32_t a, uint32_t b) {
    __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

PG_INLINE pg_four_sums pg_add_crossed_pairs(pg_four_sums sums, const int16_t *a, const int16_t *b, const int16_t *x,
                                            const int16_t *y) {
    uint32_t row, left, right;
    memcpy(&left, x, sizeof left);
    memcpy(&right, y, sizeof right);
    memcpy(&row, a, sizeof row);
    sums.a = pg_add_pair(sums.a, row, left);
    sums.b = pg_add_pair(sums.b, row, right);
    sums = pg_in_registers(sums);
    memcpy(&row, b, sizeof row);
    sums.c = pg_add_pair(sums.c, row, left);
    sums.d = pg_add_pair(sums.d, row, right);
    return pg_in_registers(sums);
}

/* One statement, or the compiler would load several quads at once and run out of registers. */
PG_INLINE int32_t pg_add_quad(int32_t sum, const pg_quad *x, pg_four_weights w) {
    uint32_t even, odd;
    __asm__("ldrd %1, %2, %3\n\tsmlad %0, %1, %4, %0\n\tsmlad %0, %2, %5, %0"
            : "+r"(sum), "=&r"(even), "=&r"(odd)
            : "m"(x->all), "r"(w.even), "r"(w.odd));
    return sum;
}

PG_INLINE pg_four_sums pg_add_quads(pg_four_sums sums, const pg_quad *x, const int8_t *weights) {
    const pg_four_weights w = pg_load_weights(weights);
    sums.a = pg_add_quad(sums.a, x, w);
    sums.b = pg_add_quad(sums.b, x + 1, w);
    sums.c = pg_add_quad(sums.c, x + 2, w);
    sums.d = pg_add_quad(sums.d, x + 3, w);
    return sums;
}

PG_INLINE int32_t pg_add_bytes(int32_t sum, const uint8_t *x, pg_four_weights w, int count) {
    uint32_t word, even;
    (void)count;
    memcpy(&word, x, sizeof word);
    __asm__("uxtb16 %0, %1" : "=r"(even) : "r"(word));
    __asm__("uxtb16 %0, %0, ror #8" : "+r"(word));
    return pg_add_pair(pg_add_pair(sum, even, w.even), word, w.odd);
}

PG_INLINE int32_t pg_add_high_product(int32_t sum, int32_t a, int32_t b) {
    __asm__("smmlar %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
}

#else

typedef struct {
    int32_t at[4];
} pg_four_weights;

PG_INLINE pg_four_weights pg_load_weights(const int8_t *weights) {
    const pg_four_weights w = {{weights[0], weights[1], weights[2], weights[3]}};
    return w;
}

PG_INLINE int32_t pg_add_quad(int32_t sum, const pg_quad *x, pg_four_weights w) {
    return sum + x->at[0] * w.at[0] + x->at[2] * w.at[1] + x->at[1] * w.at[2] + x->at[3] * w.at[3];
}

PG_INLINE pg_four_sums pg_add_quads(pg_four_sums sums, const pg_quad *x, const int8_t *w) {
    sums = pg_add_terms(sums, x, 0, w[0]);
    sums = pg_add_terms(sums, x, 2, w[1]);
    sums = pg_add_terms(sums, x, 1, w[2]);
    return pg_add_terms(sums, x, 3, w[3]);
}

PG_INLINE pg_four_sums pg_add_crossed_pairs(pg_four_sums sums, const int16_t *a, const int16_t *b, const int16_t *x,
                                            const int16_t *y) {
    return pg_add_crossed(pg_add_crossed(sums, a, b, x, y), a + 1, b + 1, x + 1, y + 1);
}

/* Four bytes must be readable. If `count` is 3, the last weight must be 0. */
PG_INLINE int32_t pg_add_bytes(int32_t sum, const uint8_t *x, pg_four_weights w, int count) {
    return sum + x[0] * w.at[0] + x[1] * w.at[1] + x[2] * w.at[2] + (count > 3 ? x[3] * w.at[3] : 0);
}

/* sum + a * b / 2^32, with halves rounded up. */
PG_INLINE int32_t pg_add_high_product(int32_t sum, int32_t a, int32_t b) {
#if defined(__thumb__) && !defined(__thumb2__) /* no long multiplication */
    const int32_t a_low = a & 0xFFFF, b_low = b & 0xFFFF;
    const int32_t first = (a >> 16) * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    const int32_t second = a_low * (b >> 16) + (first & 0xFFFF);
    return sum + ((a >> 16) * (b >> 16) + (first >> 16) + (((second >> 15) + 1) >> 1));
#else
    const int64_t product = (int64_t)a * b;
    return sum + ((int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31));
#endif
}

#endif

PG_INLINE pg_four_sums pg_add_crossed_quads(pg_four_sums sums, const int16_t *a, const int16_t *b, const int16_t *x,
                                            const int16_t *y) {
    return pg_add_crossed_pairs(pg_add_crossed_pairs(sums, a, b, x, y), a + 2, b + 2, x + 2, y + 2);
}

/* For runs too short to be worth a call. */
PG_INLINE void pg_copy_bytes(uint8_t *to, const uint8_t *from, int32_t count) {
#ifdef __ARM_FEATURE_UNALIGNED
    if (count >= 4) {
        for (int32_t at = 0; at < count - 4; at += 4) memcpy(to + at, from + at, 4);
        memcpy(to + count - 4, from + count - 4, 4);
        return;
    }
#endif
    while (count--) to[count] = from[count];
}

/* Half of `twice`, rounded down and clamped to a byte. */
PG_INLINE uint8_t pg_halved_to_byte(int32_t twice) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT) && !defined(PG_PLAIN_C)
    __asm__("usat %0, #8, %0, asr #1" : "+r"(twice));
    return (uint8_t)twice;
#else
    return (uint8_t)((uint32_t)twice >> 9 ? ~twice >> 31 : twice >> 1);
#endif
}

#endif
