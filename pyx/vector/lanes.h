/* Vector types, and the few operations that differ between instruction sets. */
#include <string.h>
#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#ifdef PG_AVX2
#define LANES 8
#define LANE_INDEX ((ints){0, 1, 2, 3, 4, 5, 6, 7})
#define EVERY_LANE(x) {x, x, x, x, x, x, x, x}
#else
#define LANES 4
#define LANE_INDEX ((ints){0, 1, 2, 3})
#define EVERY_LANE(x) {x, x, x, x}
#endif

/* Inlining with constant arguments is how one loop serves several cases at full speed. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 12")
#define BY_FOURS _Pragma("GCC unroll 4")
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Makes the compiler finish `v` in a register here, and not reorder its way into spilling. */
#ifdef PG_AVX2
#define IN_REGISTER(v) __asm__ volatile("" : "+x"(v))
#else
#define IN_REGISTER(v) (void)0
#endif

#define VECTOR(bytes) __attribute__((vector_size(bytes)))
#define ANYWHERE __attribute__((aligned(1), may_alias))
typedef float floats VECTOR(4 * LANES);
typedef int32_t ints VECTOR(4 * LANES);
typedef uint32_t words VECTOR(4 * LANES);
typedef uint64_t longs VECTOR(4 * LANES);
typedef double doubles VECTOR(4 * LANES);
typedef floats stored_floats ANYWHERE;
typedef float half_floats VECTOR(2 * LANES) ANYWHERE;
typedef float quad VECTOR(16) ANYWHERE;

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE floats load(const void *p) { return *(const stored_floats *)p; }
INLINE void store(void *p, floats v) { *(stored_floats *)p = v; }
INLINE floats splat(float x) { return (floats)EVERY_LANE(x); }
INLINE ints splat_int(int32_t x) { return (ints)EVERY_LANE(x); }
INLINE floats to_floats(ints v) { return __builtin_convertvector(v, floats); }
INLINE ints truncated(floats v) { return __builtin_convertvector(v, ints); }

INLINE int32_t load_word(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

#if defined(PG_AVX2)

INLINE floats fused(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats choose(ints mask, floats a, floats b) { return _mm256_blendv_ps(b, a, (__m256)mask); }
INLINE floats lesser(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE floats greater(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE ints lesser_int(ints a, ints b) { return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE ints greater_int(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE floats floored(floats v) { return _mm256_floor_ps(v); }
INLINE unsigned lane_bits(ints mask) { return (unsigned)_mm256_movemask_ps((__m256)mask); }
INLINE ints pair_sums(ints a, ints b) { return (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
INLINE ints load_bytes(const uint8_t *p) { return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p)); }
INLINE doubles load_doubles(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }

INLINE longs widened(ints v, int half) {
    return (longs)_mm256_cvtepi32_epi64(half ? _mm256_extracti128_si256((__m256i)v, 1)
                                             : _mm256_castsi256_si128((__m256i)v));
}

INLINE floats evens(floats a, floats b) {
    return (floats)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xD8);
}

/* Undoes the order in which SHUFFLE_QUADS leaves the pairs of its two inputs; its own inverse. */
INLINE floats untangled(floats v) { return (floats)_mm256_permute4x64_pd((__m256d)v, 0xD8); }

/* Two vectors of values below 2^16 as one of 16-bit values. */
INLINE words halved(ints a, ints b) {
    return (words)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)a, (__m256i)b), 0xD8);
}

/* The low bytes of four vectors as one. */
INLINE words quartered(ints a, ints b, ints c, ints d) {
    const __m256i bytes = _mm256_packus_epi16(_mm256_packus_epi32((__m256i)(a & 255), (__m256i)(b & 255)),
                                              _mm256_packus_epi32((__m256i)(c & 255), (__m256i)(d & 255)));
    return (words)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* The word at each of the byte offsets, which are below 16. Bytes past the 16th are arbitrary. */
INLINE words words_at(const uint8_t *p, ints offsets) {
    const __m256i bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)p));
    return (words)_mm256_shuffle_epi8(bytes, (__m256i)(offsets * 0x01010101 + 0x03020100));
}
#define WORDS_AT_REACH 16

/* Four words from `p + offsets[0]`, then four from `p + offsets[4]`. */
INLINE floats load_quads(const char *p, const ptrdiff_t *offsets) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(*(const quad *)(p + offsets[0])),
                                *(const quad *)(p + offsets[4]), 1);
}

/* lane_bits of four masks, end to end. */
INLINE uint32_t bits_of_four(ints a, ints b, ints c, ints d) {
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                             _mm256_packs_epi32((__m256i)c, (__m256i)d));
    return (uint32_t)_mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

#define SHUFFLE_QUADS(a, b, i, j, k, l) \
    __builtin_shufflevector(a, b, i, j, k + 8, l + 8, i + 4, j + 4, k + 12, l + 12)
#define SWAP_QUADS(v) __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3)
#define INTERLEAVE_LOW(a, b) __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13)
#define INTERLEAVE_HIGH(a, b) __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15)

#else

INLINE floats choose(ints mask, floats a, floats b) { return (floats)(((ints)a & mask) | ((ints)b & ~mask)); }
INLINE floats lesser(floats a, floats b) { return choose(a < b, a, b); }
INLINE floats greater(floats a, floats b) { return choose(a > b, a, b); }
INLINE floats evens(floats a, floats b) { return __builtin_shufflevector(a, b, 0, 2, 4, 6); }
INLINE floats odds(floats a, floats b) { return __builtin_shufflevector(a, b, 1, 3, 5, 7); }
INLINE floats untangled(floats v) { return v; }
INLINE floats load_quads(const char *p, const ptrdiff_t *offsets) { return load(p + offsets[0]); }
INLINE doubles load_doubles(const float *p) { return __builtin_convertvector(*(const half_floats *)p, doubles); }
INLINE longs widened(ints v, int half) { return (longs){(uint64_t)v[2 * half], (uint64_t)v[2 * half + 1]}; }

INLINE unsigned lane_bits(ints mask) {
    const ints bits = mask & (ints){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
}

INLINE uint32_t bits_of_four(ints a, ints b, ints c, ints d) {
    const ints weights = {1, 2, 4, 8};
    const ints bits = (a & weights) | (b & weights << 4) | (c & weights << 8) | (d & weights << 12);
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
}

INLINE ints load_bytes(const uint8_t *p) {
    return (ints)((words)splat_int(load_word(p)) << (words){24, 16, 8, 0}) >> 24;
}

INLINE words halved(ints a, ints b) {
    return (words)evens((floats)a, (floats)b) | (words)odds((floats)a, (floats)b) << 16;
}

INLINE words quartered(ints a, ints b, ints c, ints d) {
    const words low = halved(a & 255, b & 255), high = halved(c & 255, d & 255);
    return halved((ints)((low | low >> 8) & 0xFFFF), (ints)((high | high >> 8) & 0xFFFF));
}

#define SHUFFLE_QUADS(a, b, i, j, k, l) __builtin_shufflevector(a, b, i, j, k + 4, l + 4)
#define INTERLEAVE_LOW(a, b) __builtin_shufflevector(a, b, 0, 4, 1, 5)
#define INTERLEAVE_HIGH(a, b) __builtin_shufflevector(a, b, 2, 6, 3, 7)

#if defined(PG_NEON)

INLINE floats fused(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
INLINE floats floored(floats v) { return vrndmq_f32(v); }
INLINE ints lesser_int(ints a, ints b) { return vminq_s32(a, b); }
INLINE ints greater_int(ints a, ints b) { return vmaxq_s32(a, b); }

INLINE ints pair_sums(ints a, ints b) {
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

INLINE words words_at(const uint8_t *p, ints offsets) {
    return (words)vqtbl1q_u8(vld1q_u8(p), (uint8x16_t)(offsets * 0x01010101 + 0x03020100));
}
#define WORDS_AT_REACH 16

#else

INLINE floats fused(floats a, floats b, floats c) { return a * b + c; }
INLINE ints lesser_int(ints a, ints b) { return (ints)choose(a < b, (floats)a, (floats)b); }
INLINE ints greater_int(ints a, ints b) { return (ints)choose(a > b, (floats)a, (floats)b); }

INLINE floats floored(floats v) {
    const ints whole = truncated(v);
    return to_floats(whole + (to_floats(whole) > v));
}

INLINE ints pair_sums(ints a, ints b) {
#if defined(__x86_64__)
    return (ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    return ((ints)((words)a << 16) >> 16) * ((ints)((words)b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

INLINE words words_at(const uint8_t *p, ints offsets) {
    return (words)(ints){load_word(p + offsets[0]), load_word(p + offsets[1]), load_word(p + offsets[2]),
                         load_word(p + offsets[3])};
}
#define WORDS_AT_REACH 18

#endif
#endif

/* Leaves `combine` of all lanes of `v` in its lane 0. */
#ifdef PG_AVX2
#define FOLD_QUADS(v, combine) v = combine(v, SWAP_QUADS(v))
#else
#define FOLD_QUADS(v, combine) (void)0
#endif
#define FOLD(v, combine)                                 \
    do {                                                 \
        FOLD_QUADS(v, combine);                          \
        v = combine(v, SHUFFLE_QUADS(v, v, 2, 3, 0, 1)); \
        v = combine(v, SHUFFLE_QUADS(v, v, 1, 0, 3, 2)); \
    } while (0)

INLINE floats added(floats a, floats b) { return a + b; }

INLINE float lane_sum(floats v) {
    FOLD(v, added);
    return v[0];
}

/* pg_noise for the keyed indices `state` = key + index * PG_INDEX_STEP. */
INLINE floats noise_at(words state) {
    return to_floats((ints)((state ^ (state >> 15)) * PG_MIX_SECOND >> 8)) * PG_NOISE_UNIT;
}

INLINE words noise_state(uint32_t key, ptrdiff_t index) {
    return key + ((uint32_t)index + (words)LANE_INDEX) * PG_INDEX_STEP;
}
