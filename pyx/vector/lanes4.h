/* The operations of lanes.h for NEON, and for any other processor. */
#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#define REGISTERS 16
#define CHEAP_MASKS 0
#define IN_REGISTER(v) (void)0

INLINE floats load_part(const void *p, ptrdiff_t count) {
    const char *at = p;
    return (floats)(ints){count > 0 ? load_word(at) : 0, count > 1 ? load_word(at + 4) : 0,
                          count > 2 ? load_word(at + 8) : 0, count > 3 ? load_word(at + 12) : 0};
}

INLINE void store_part(void *p, floats v, ptrdiff_t count) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        const int32_t word = ((ints)v)[lane];
        if (lane < count) memcpy((char *)p + 4 * lane, &word, 4);
    }
}

INLINE floats choose(ints mask, floats a, floats b) { return (floats)(((ints)a & mask) | ((ints)b & ~mask)); }
INLINE floats lesser(floats a, floats b) { return choose(a < b, a, b); }
INLINE floats greater(floats a, floats b) { return choose(a > b, a, b); }
INLINE floats evens(floats a, floats b) { return SHUFFLE(a, b, 0, 2, 4, 6); }
INLINE floats odds(floats a, floats b) { return SHUFFLE(a, b, 1, 3, 5, 7); }
INLINE floats evens_then_odds(floats a, floats b) { return SHUFFLE(a, b, 0, 2, 5, 7); }
INLINE floats untangled(floats v) { return v; }
INLINE floats tangled(floats v) { return v; }
INLINE quad quad_of(floats v, int q UNUSED) { return v; }
INLINE floats load_quads(const char *p, const ptrdiff_t *offsets) { return load(p + offsets[0]); }
INLINE doubles load_doubles(const float *p) { return __builtin_convertvector(*(const half_floats *)p, doubles); }
INLINE longs widened(ints v, int half) { return (longs){(uint64_t)v[2 * half], (uint64_t)v[2 * half + 1]}; }

INLINE unsigned lane_bits(ints mask) {
    const ints bits = mask >> 31 & (ints){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
}

INLINE uint64_t bits_of_four(ints a, ints b, ints c, ints d) {
    const ints weights = {1, 2, 4, 8};
    const ints bits =
        (a >> 31 & weights) | (b >> 31 & weights << 4) | (c >> 31 & weights << 8) | (d >> 31 & weights << 12);
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
}

INLINE ints load_bytes(const uint8_t *p, int count UNUSED) {
    return (ints)((words)splat_int(load_word(p)) << (words){24, 16, 8, 0}) >> 24;
}

INLINE ints load_codes(const uint8_t *p) { return load_bytes(p, LANES) & 255; }

INLINE words halved(ints a, ints b) {
    return (words)evens((floats)a, (floats)b) | (words)odds((floats)a, (floats)b) << 16;
}

INLINE words quartered(ints a, ints b, ints c, ints d) {
    const words low = halved(a & 255, b & 255), high = halved(c & 255, d & 255);
    return halved((ints)((low | low >> 8) & 0xFFFF), (ints)((high | high >> 8) & 0xFFFF));
}

#define SHUFFLE_QUADS(a, b, i, j, k, l) SHUFFLE(a, b, i, j, k + 4, l + 4)
#define FOLD_QUADS(v, combine) (void)0
#define INTERLEAVE_LOW(a, b) SHUFFLE(a, b, 0, 4, 1, 5)
#define INTERLEAVE_HIGH(a, b) SHUFFLE(a, b, 2, 6, 3, 7)

#if defined(PG_NEON)

INLINE floats fused(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
INLINE floats floored(floats v) { return vrndmq_f32(v); }
INLINE ints lesser_int(ints a, ints b) { return vminq_s32(a, b); }
INLINE ints greater_int(ints a, ints b) { return vmaxq_s32(a, b); }
INLINE ints high_product(ints a, ints b) { return vqrdmulhq_s32(a, b); }

INLINE ints add_pair_sums(ints a, ints b, ints sum) {
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sum + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

INLINE words words_at(const uint8_t *p, ints offsets, int count UNUSED) {
    return (words)vqtbl1q_u8(vld1q_u8(p), (uint8x16_t)(offsets * 0x01010101 + 0x03020100));
}
#define WORDS_AT_REACH(count) 16

#else

INLINE floats fused(floats a, floats b, floats c) { return a * b + c; }
INLINE ints lesser_int(ints a, ints b) { return (ints)choose(a < b, (floats)a, (floats)b); }
INLINE ints greater_int(ints a, ints b) { return (ints)choose(a > b, (floats)a, (floats)b); }

INLINE ints high_product(ints a, ints b) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) a[lane] =
        (int32_t)(((int64_t)a[lane] * b[lane] + (1 << 30)) >> 31);
    return a;
}

INLINE floats floored(floats v) {
    const ints whole = truncated(v);
    return to_floats(whole + (to_floats(whole) > v));
}

INLINE ints add_pair_sums(ints a, ints b, ints sum) {
#if defined(__x86_64__)
    return sum + (ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    return sum + ((ints)((words)a << 16) >> 16) * ((ints)((words)b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

INLINE words words_at(const uint8_t *p, ints offsets, int count UNUSED) {
    return (words)(ints){load_word(p + offsets[0]), load_word(p + offsets[1]), load_word(p + offsets[2]),
                         load_word(p + offsets[3])};
}
#define WORDS_AT_REACH(count) 18

#endif

INLINE words saturated_bytes(ints a, ints b, ints c, ints d) {
    const ints parts[4] = {a, b, c, d};
    words bytes = {0};
    UNROLLED for (int k = 0; k < 4; k++) bytes |= (words)lesser_int(greater_int(parts[k], splat_int(0)), splat_int(255))
                                                  << 8 * k;
    return bytes;
}
