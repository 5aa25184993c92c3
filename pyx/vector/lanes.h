/* Vector types, and the operations on them that primitives are written in.
 *
 * These differ between instruction sets, and so come from the file for LANES. A quad is four lanes.
 *
 *   IN_REGISTER(v)          finishes v in a register here, so that the compiler cannot reorder and spill
 *   load_part, store_part   see load_first and store_first; with CHEAP_MASKS as fast as whole vectors
 *   load_bytes(p, count)    signed bytes, one for each lane; `count` is 8 if only so many are there
 *   load_codes(p)           unsigned bytes, one for each lane
 *   words_at(p, offsets, count)   three bytes from each offset into `count`; reads WORDS_AT_REACH(count)
 *   load_quads(p, offsets)  quad q from p + offsets[4 * q]
 *   add_pair_sums(a, b, s)  s plus the products of the two 16-bit halves of each lane
 *   add_byte_sums(a, b, s)  likewise of four unsigned and signed bytes; only with BYTE_PRODUCTS
 *   high_product(a, b)      (a * b + 2^30) >> 31, where b is not negative
 *   even_products(a, b)     the whole products of the even lanes; only with more than one quad
 *   quad_of(v, q)           quad q
 *   saturated_bytes         each lane of four vectors, clamped to 0 to 255, as the bytes of that lane
 *   lane_bits, bits_of_four the sign bit of each lane of one vector, or of four end to end
 *   halved, quartered       two vectors of values below 2^16 as one; the low bytes of four as one
 *   evens, evens_then_odds  those lanes of a, then the even or the odd lanes of b
 *   SHUFFLE_QUADS, INTERLEAVE_LOW, INTERLEAVE_HIGH   work within each quad
 *   untangled, tangled      from and to the order in which those leave the pairs of two vectors
 *   FOLD_QUADS(v, combine)  combines all quads into the first
 */
#include <string.h>

#if LANES == 16
#define LANE_INDEX ((ints){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
#define EVERY_LANE(x) \
    { x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x }
#elif LANES == 8
#define LANE_INDEX ((ints){0, 1, 2, 3, 4, 5, 6, 7})
#define EVERY_LANE(x) \
    { x, x, x, x, x, x, x, x }
#else
#define LANE_INDEX ((ints){0, 1, 2, 3})
#define EVERY_LANE(x) \
    { x, x, x, x }
#endif

/* Inlining with constant arguments is how one loop serves several cases at full speed. */
#define INLINE static inline __attribute__((always_inline))
#define UNUSED __attribute__((unused))
#define UNROLLED _Pragma("GCC unroll 16")
#define BY_FOURS _Pragma("GCC unroll 4")
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Picks lanes of a and b, end to end. GCC 11 has only the second builtin, and Clang only the first. */
#if __has_builtin(__builtin_shufflevector)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ints){__VA_ARGS__})
#endif

/* Hides where a pointer came from. Many addresses are then reached from it by fixed offsets, where
 * the compiler would keep a pointer for each, and run out of registers. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

#define VECTOR(bytes) __attribute__((vector_size(bytes)))
#define ANYWHERE __attribute__((aligned(1), may_alias))
typedef float floats VECTOR(4 * LANES);
typedef int32_t ints VECTOR(4 * LANES);
typedef uint32_t words VECTOR(4 * LANES);
typedef uint64_t longs VECTOR(4 * LANES);
typedef double doubles VECTOR(4 * LANES);
typedef floats stored_floats ANYWHERE;
typedef float half_floats VECTOR(2 * LANES) ANYWHERE;
typedef float quad VECTOR(16);
typedef quad stored_quad ANYWHERE;

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE floats load(const void *p) { return *(const stored_floats *)p; }
INLINE void store(void *p, floats v) { *(stored_floats *)p = v; }
INLINE quad load_quad(const void *p) { return *(const stored_quad *)p; }
INLINE void store_quad(void *p, quad v) { *(stored_quad *)p = v; }
INLINE floats splat(float x) { return (floats)EVERY_LANE(x); }
INLINE ints splat_int(int32_t x) { return (ints)EVERY_LANE(x); }
INLINE floats to_floats(ints v) { return __builtin_convertvector(v, floats); }
INLINE ints truncated(floats v) { return __builtin_convertvector(v, ints); }

INLINE int32_t load_word(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

#if LANES == 16
#include "lanes16.h"
#elif LANES == 8
#include "lanes8.h"
#else
#include "lanes4.h"
#endif

/* The first `count` lanes, from none to all. The others read as 0, and their memory is not touched. */
INLINE floats load_first(const void *p, ptrdiff_t count) {
    return __builtin_constant_p(count) && count == LANES ? load(p) : load_part(p, count);
}

INLINE void store_first(void *p, floats v, ptrdiff_t count) {
    if (__builtin_constant_p(count) && count == LANES) store(p, v);
    else store_part(p, v, count);
}

/* Leaves `combine` of all lanes of `v` in its lane 0. */
#define FOLD(v, combine)                                 \
    do {                                                 \
        v = combine(v, SHUFFLE_QUADS(v, v, 2, 3, 0, 1)); \
        v = combine(v, SHUFFLE_QUADS(v, v, 1, 0, 3, 2)); \
        FOLD_QUADS(v, combine);                          \
    } while (0)

/* Leaves FOLD of v[k] in lane k of v[0], for four vectors, which share the work. */
#define FOLD_FOUR(v, combine)                                                                         \
    do {                                                                                              \
        v[0] = combine(INTERLEAVE_LOW(v[0], v[1]), INTERLEAVE_HIGH(v[0], v[1]));                      \
        v[2] = combine(INTERLEAVE_LOW(v[2], v[3]), INTERLEAVE_HIGH(v[2], v[3]));                      \
        v[0] = combine(SHUFFLE_QUADS(v[0], v[2], 0, 1, 0, 1), SHUFFLE_QUADS(v[0], v[2], 2, 3, 2, 3)); \
        FOLD_QUADS(v[0], combine);                                                                    \
    } while (0)

INLINE quad first_quad(floats v) { return (quad){v[0], v[1], v[2], v[3]}; }
INLINE floats added(floats a, floats b) { return a + b; }

INLINE float lane_sum(floats v) {
    FOLD(v, added);
    return v[0];
}

/* The units of pg_noise, for the keyed indices `state` = key + index * PG_INDEX_STEP. */
INLINE floats noise_units(words state) { return to_floats((ints)((state ^ (state >> 15)) * PG_MIX_SECOND >> 9)); }
INLINE floats noise_at(words state) { return fused(noise_units(state), splat(PG_NOISE_UNIT), splat(PG_LEAST_NOISE)); }

INLINE words noise_state(uint32_t key, ptrdiff_t index) {
    return key + ((uint32_t)index + (words)LANE_INDEX) * PG_INDEX_STEP;
}
