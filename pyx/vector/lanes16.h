/* The operations of lanes.h for AVX-512, and store_quad_starts(p, v, count), which stores the first
 * `count` bytes of each quad end to end. */

#define REGISTERS 32
#define CHEAP_MASKS 1
#define IN_REGISTER(v) __asm__ volatile("" : "+v"(v))

/* The table for lines that would fill half a vector at most. */
extern const pg_primitives pg_avx2;
#define NARROWER pg_avx2

INLINE __mmask16 first_lanes(ptrdiff_t count) { return (__mmask16)_bzhi_u32(0xFFFF, count < 0 ? 0 : (unsigned)count); }
INLINE __mmask64 first_bytes(int count) { return _bzhi_u64(UINT64_MAX, (unsigned)count); }
INLINE floats load_part(const void *p, ptrdiff_t count) { return _mm512_maskz_loadu_ps(first_lanes(count), p); }
INLINE void store_part(void *p, floats v, ptrdiff_t count) { _mm512_mask_storeu_ps(p, first_lanes(count), v); }

INLINE floats fused(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE floats choose(ints mask, floats a, floats b) { return (floats)(((ints)a & mask) | ((ints)b & ~mask)); }
INLINE floats floored(floats v) { return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE floats lesser(floats a, floats b) { return _mm512_min_ps(a, b); }
INLINE floats greater(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE ints lesser_int(ints a, ints b) { return (ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE ints greater_int(ints a, ints b) { return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE unsigned lane_bits(ints mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE doubles load_doubles(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }

INLINE ints load_bytes(const uint8_t *p, int count) {
    return (ints)_mm512_cvtepi8_epi32(count == 8 ? _mm_loadl_epi64((const void *)p) : _mm_loadu_si128((const void *)p));
}

INLINE ints load_codes(const uint8_t *p) { return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p)); }

INLINE longs widened(ints v, int half) {
    return (longs)_mm512_cvtepi32_epi64(half ? _mm512_extracti64x4_epi64((__m512i)v, 1)
                                             : _mm512_castsi512_si256((__m512i)v));
}

INLINE floats picked(floats a, floats b, ints index) { return _mm512_permutex2var_ps(a, (__m512i)index, b); }
INLINE floats evens(floats a, floats b) { return picked(a, b, 2 * LANE_INDEX); }
INLINE floats evens_then_odds(floats a, floats b) { return picked(a, b, 2 * LANE_INDEX + (LANE_INDEX >> 3)); }
INLINE floats pairs_at(longs index, floats v) { return (floats)_mm512_permutexvar_pd((__m512i)index, (__m512d)v); }
INLINE floats untangled(floats v) { return pairs_at((longs){0, 2, 4, 6, 1, 3, 5, 7}, v); }
INLINE floats tangled(floats v) { return pairs_at((longs){0, 4, 1, 5, 2, 6, 3, 7}, v); }

INLINE words halved(ints a, ints b) {
    return (words)_mm512_permutex2var_epi16((__m512i)a, (__m512i)(LANE_INDEX * 0x00040004 + 0x00020000), (__m512i)b);
}

INLINE __m512i first_bytes_at(const uint8_t *p, int count) {
    return _mm512_castsi256_si512(_mm256_maskz_loadu_epi8((__mmask32)first_bytes(count), p));
}
#define WORDS_AT_REACH(count) (count)

INLINE quad quad_of(floats v, int q) {
    if (q < 2) return q ? _mm512_extractf32x4_ps(v, 1) : _mm512_castps512_ps128(v);
    return q == 2 ? _mm512_extractf32x4_ps(v, 2) : _mm512_extractf32x4_ps(v, 3);
}

INLINE floats load_quads(const char *p, const ptrdiff_t *offsets) {
    __m512 v = _mm512_castps128_ps512(load_quad(p + offsets[0]));
    v = _mm512_insertf32x4(v, load_quad(p + offsets[4]), 1);
    v = _mm512_insertf32x4(v, load_quad(p + offsets[8]), 2);
    return _mm512_insertf32x4(v, load_quad(p + offsets[12]), 3);
}

/* ceil(x - y - a * b). Rounding upward on the way cannot carry it past an integer. */
INLINE ints exact_ceiling(floats x, floats y, floats a, floats b) {
    enum { UPWARD = _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC };
    const floats difference = _mm512_fnmadd_round_ps(a, b, _mm512_sub_round_ps(x, y, UPWARD), UPWARD);
    return (ints)_mm512_cvt_roundps_epi32(difference, UPWARD);
}

INLINE longs even_products(ints a, ints b) { return (longs)_mm512_mul_epi32((__m512i)a, (__m512i)b); }

INLINE ints high_product(ints a, ints b) {
    const longs even = even_products(a, b) + (1 << 30);
    const longs odd = even_products((ints)((longs)a >> 32), (ints)((longs)b >> 32)) + (1 << 30);
    return (ints)_mm512_mask_blend_epi32(0xAAAA, (__m512i)(even >> 31), (__m512i)(odd + odd));
}

INLINE words saturated_bytes(ints a, ints b, ints c, ints d) {
    const __m512i bytes =
        _mm512_packus_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b), _mm512_packs_epi32((__m512i)c, (__m512i)d));
    return (words)_mm512_shuffle_epi8(bytes, (__m512i)((LANE_INDEX & 3) * 0x01010101 + 0x0C080400));
}

#define SHUFFLE_QUADS(a, b, i, j, k, l) ((floats)_mm512_shuffle_ps((__m512)(a), (__m512)(b), _MM_SHUFFLE(l, k, j, i)))
#define INTERLEAVE_LOW(a, b) ((floats)_mm512_unpacklo_ps(a, b))
#define INTERLEAVE_HIGH(a, b) ((floats)_mm512_unpackhi_ps(a, b))
#define FOLD_QUADS(v, combine) \
    (v = combine(v, _mm512_shuffle_f32x4(v, v, 0x4E)), v = combine(v, _mm512_shuffle_f32x4(v, v, 0xB1)))

#if VNNI_AND_VBMI

#define BYTE_PRODUCTS
INLINE ints add_byte_sums(ints a, ints b, ints sum) {
    return (ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

INLINE ints add_pair_sums(ints a, ints b, ints sum) {
    return (ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

INLINE __m512i byte_of_each(int byte, ints a, ints b, ints c, ints d) {
    const __m512i index = (__m512i)((LANE_INDEX & 7) * 0x10101010 + 0x0C080400 + byte * 0x01010101);
    return _mm512_mask_blend_epi32(0xFF00, _mm512_permutex2var_epi8((__m512i)a, index, (__m512i)b),
                                   _mm512_permutex2var_epi8((__m512i)c, index, (__m512i)d));
}

INLINE words quartered(ints a, ints b, ints c, ints d) { return (words)byte_of_each(0, a, b, c, d); }

INLINE words words_at(const uint8_t *p, ints offsets, int count) {
    return (words)_mm512_permutexvar_epi8((__m512i)(offsets * 0x01010101 + 0x03020100), first_bytes_at(p, count));
}

INLINE uint64_t bits_of_four(ints a, ints b, ints c, ints d) {
    return _mm512_movepi8_mask(byte_of_each(3, a, b, c, d));
}

INLINE void store_quad_starts(uint8_t *p, longs v, int count) {
    const __m512i bytes = _mm512_maskz_compress_epi8(first_bytes(count) * UINT64_C(0x0001000100010001), (__m512i)v);
    _mm512_mask_storeu_epi8(p, first_bytes(4 * count), bytes);
}

#else

INLINE ints add_pair_sums(ints a, ints b, ints sum) { return sum + (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }

/* Packing works within quads, and so leaves four vectors interleaved. */
INLINE __m512i in_order(__m512i bytes) {
    return _mm512_permutexvar_epi32((__m512i)((LANE_INDEX & 3) * 4 + (LANE_INDEX >> 2)), bytes);
}

INLINE words quartered(ints a, ints b, ints c, ints d) {
    return (words)in_order(_mm512_packus_epi16(_mm512_packus_epi32((__m512i)(a & 255), (__m512i)(b & 255)),
                                               _mm512_packus_epi32((__m512i)(c & 255), (__m512i)(d & 255))));
}

INLINE words words_at(const uint8_t *p, ints offsets, int count) {
    const __m512i halves = (__m512i)((offsets >> 1) * 0x00010001 + 0x00010000);
    return (words)_mm512_permutexvar_epi16(halves, first_bytes_at(p, count)) >> (words)(8 * (offsets & 1));
}

INLINE uint64_t bits_of_four(ints a, ints b, ints c, ints d) {
    return _mm512_movepi8_mask(in_order(
        _mm512_packs_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b), _mm512_packs_epi32((__m512i)c, (__m512i)d))));
}

INLINE void store_quad_starts(uint8_t *p, longs v, int count) {
    const __mmask16 start = first_lanes(count);
    _mm_mask_storeu_epi8(p, start, _mm512_castsi512_si128((__m512i)v));
    _mm_mask_storeu_epi8(p + count, start, _mm512_extracti32x4_epi32((__m512i)v, 1));
    _mm_mask_storeu_epi8(p + 2 * count, start, _mm512_extracti32x4_epi32((__m512i)v, 2));
    _mm_mask_storeu_epi8(p + 3 * count, start, _mm512_extracti32x4_epi32((__m512i)v, 3));
}

#endif
