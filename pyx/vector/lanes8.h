/* The operations of lanes.h for AVX2. */

#define REGISTERS 16
#define CHEAP_MASKS 0
#define IN_REGISTER(v) __asm__ volatile("" : "+x"(v))

INLINE __m256i first_lanes(ptrdiff_t count) { return (__m256i)(LANE_INDEX < (int32_t)count); }
INLINE floats load_part(const void *p, ptrdiff_t count) { return _mm256_maskload_ps(p, first_lanes(count)); }
INLINE void store_part(void *p, floats v, ptrdiff_t count) { _mm256_maskstore_ps(p, first_lanes(count), v); }

INLINE floats fused(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats choose(ints mask, floats a, floats b) { return _mm256_blendv_ps(b, a, (__m256)mask); }
INLINE floats lesser(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE floats greater(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE ints lesser_int(ints a, ints b) { return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE ints greater_int(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE floats floored(floats v) { return _mm256_floor_ps(v); }
INLINE unsigned lane_bits(ints mask) { return (unsigned)_mm256_movemask_ps((__m256)mask); }
INLINE ints add_pair_sums(ints a, ints b, ints sum) { return sum + (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
INLINE doubles load_doubles(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }

INLINE ints load_bytes(const uint8_t *p, int count UNUSED) {
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p));
}

INLINE ints load_codes(const uint8_t *p) { return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)p)); }

INLINE longs widened(ints v, int half) {
    return (longs)_mm256_cvtepi32_epi64(half ? _mm256_extracti128_si256((__m256i)v, 1)
                                             : _mm256_castsi256_si128((__m256i)v));
}

INLINE floats untangled(floats v) { return (floats)_mm256_permute4x64_pd((__m256d)v, 0xD8); }
INLINE floats tangled(floats v) { return untangled(v); }
INLINE floats evens(floats a, floats b) { return untangled(_mm256_shuffle_ps(a, b, 0x88)); }
INLINE floats evens_then_odds(floats a, floats b) { return untangled(_mm256_shuffle_ps(a, b, 0xD8)); }

INLINE words halved(ints a, ints b) {
    return (words)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)a, (__m256i)b), 0xD8);
}

INLINE words quartered(ints a, ints b, ints c, ints d) {
    const __m256i bytes = _mm256_packus_epi16(_mm256_packus_epi32((__m256i)(a & 255), (__m256i)(b & 255)),
                                              _mm256_packus_epi32((__m256i)(c & 255), (__m256i)(d & 255)));
    return (words)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE words words_at(const uint8_t *p, ints offsets, int count UNUSED) {
    const __m256i bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)p));
    return (words)_mm256_shuffle_epi8(bytes, (__m256i)(offsets * 0x01010101 + 0x03020100));
}
#define WORDS_AT_REACH(count) 16

INLINE quad quad_of(floats v, int q) { return q ? _mm256_extractf128_ps(v, 1) : _mm256_castps256_ps128(v); }

INLINE floats load_quads(const char *p, const ptrdiff_t *offsets) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(load_quad(p + offsets[0])), load_quad(p + offsets[4]), 1);
}

INLINE uint64_t bits_of_four(ints a, ints b, ints c, ints d) {
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b), _mm256_packs_epi32((__m256i)c, (__m256i)d));
    const __m256i in_order = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    return (uint32_t)_mm256_movemask_epi8(in_order);
}

INLINE longs even_products(ints a, ints b) { return (longs)_mm256_mul_epi32((__m256i)a, (__m256i)b); }

INLINE ints high_product(ints a, ints b) {
    const longs even = even_products(a, b) + (1 << 30);
    const longs odd = even_products((ints)((longs)a >> 32), (ints)((longs)b >> 32)) + (1 << 30);
    return (ints)_mm256_blend_epi32((__m256i)(even >> 31), (__m256i)(odd + odd), 0xAA);
}

INLINE words saturated_bytes(ints a, ints b, ints c, ints d) {
    const __m256i bytes =
        _mm256_packus_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b), _mm256_packs_epi32((__m256i)c, (__m256i)d));
    return (words)_mm256_shuffle_epi8(bytes, (__m256i)((LANE_INDEX & 3) * 0x01010101 + 0x0C080400));
}

#define SHUFFLE_QUADS(a, b, i, j, k, l) SHUFFLE(a, b, i, j, k + 8, l + 8, i + 4, j + 4, k + 12, l + 12)
#define FOLD_QUADS(v, combine) v = combine(v, SHUFFLE(v, v, 4, 5, 6, 7, 0, 1, 2, 3))
#define INTERLEAVE_LOW(a, b) SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13)
#define INTERLEAVE_HIGH(a, b) SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15)
