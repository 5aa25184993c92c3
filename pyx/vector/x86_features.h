/* Asks an x86-64 processor what it can run. __builtin_cpu_supports would need the compiler's own
 * runtime library, which builds on Windows and macOS do not always link. */
#include <cpuid.h>
#include <stdint.h>

/* The registers that the operating system saves between threads, as bits of XCR0. */
enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xE6 };

static uint32_t saved_registers(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static int has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

/* How many of avx2, avx512 and avx512vnni can run. macOS hides AVX-512 from XCR0 until its first
 * use, and so gets avx2. */
static int x86_level(void) {
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    const uint32_t saved = saved_registers();
    if (!has_all(saved, SAVES_AVX) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2)) return 0;
    if (!has_all(saved, SAVES_AVX512) ||
        !has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_BMI | bit_BMI2))
        return 1;
    return has_all(c, bit_AVX512VNNI | bit_AVX512VBMI | bit_AVX512VBMI2) ? 3 : 2;
}
