/* Runs every primitive of the table named by argv[1] on fixed inputs, and prints each result as a
 * line: its name, whether it must be "exact" or may be "close", and its words in hexadecimal. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vector/primitives.h"

enum { SIZE = 4096 };
static const pg_primitives *vec;
static float x[SIZE], y[SIZE], positive[SIZE], codes[SIZE], out[2 * SIZE], other[SIZE];
static int32_t whole[SIZE];
static int64_t wide[SIZE];

static void show(const char *name, const char *kind, const void *data, ptrdiff_t words) {
    printf("%s %s ", name, kind);
    for (ptrdiff_t i = 0; i < 4 * words; i++) printf("%02x", ((const uint8_t *)data)[i]);
    printf("\n");
    memcpy(out, y, sizeof y);
}

#define EXACT(name, result, words, ...) (vec->name(__VA_ARGS__), show(#name, "exact", result, words))
#define CLOSE(name, result, words, ...) (vec->name(__VA_ARGS__), show(#name, "close", result, words))

static void codecs(ptrdiff_t n) {
    static uint8_t stream[4 * SIZE];
    static int32_t zeros[SIZE];
    const ptrdiff_t groups = (n + 23) / 24;
    for (ptrdiff_t i = 0; i < groups; i++) zeros[i] = -(int32_t)i;
    EXACT(magnitudes, out, groups, x, n, 24, out);
    EXACT(ranges, out, 2 * groups, x, n, 24, out, out + groups);
    for (ptrdiff_t i = 0; i < n; i++) other[i] = i == n * 2 / 3 ? x[i] : i % 2 ? 0.0f : -0.0f;
    for (int part = 1; part <= 2; part++) whole[part - 1] = (int32_t)vec->leading_zeros(other, n / part);
    show("leading_zeros", "exact", whole, 2);
    EXACT(symmetric_scales, out, n, positive, n, 127, 1, out);
    for (int bits = 1; bits <= 16; bits++)
        for (int variant = bits == 1; variant < 4; variant += 1 + (bits == 1)) {
            pg_tensor t = {stream, positive, variant & 1 ? zeros : NULL, n, 24, bits, bits};
            const pg_rounding rounding = {variant & 1 ? 0.7f * (float)(1 << bits) : 1.0f,
                                          positive,
                                          t.zero,
                                          24,
                                          pg_lowest_code(&t),
                                          pg_highest_code(&t),
                                          variant >> 1,
                                          77,
                                          16,
                                          variant == 2 && bits % 2};
            EXACT(quantize, whole, n, x, n, &rounding, whole);
            memset(stream, 0, sizeof stream);
            EXACT(pack, stream, n * bits / 32 + 8, whole, n, bits, stream);
            EXACT(decode, out, n, &t, n / 3, n - n / 3, 0.3f, variant >> 1, out);
        }
}

/* Values within a few bits of where their own noise tips them, against the scalar rule. */
static int close_calls(void) {
    const float one = 1.0f;
    const pg_rounding rounding = {1.0f, &one, NULL, SIZE, -9, 9, 1, 77, 0, 0};
    for (int below = -3; below <= 2; below++)
        for (int nudge = -9; nudge <= 9; nudge++) {
            for (ptrdiff_t i = 0; i < SIZE; i++) other[i] = (float)((double)below + pg_noise(77, i) + nudge * 0x1p-27);
            vec->quantize(other, SIZE, &rounding, whole);
            for (ptrdiff_t i = 0; i < SIZE; i++)
                if (whole[i] != pg_round_stochastic(other[i], pg_noise(77, i))) return 0;
        }
    return 1;
}

static void products(ptrdiff_t n) {
    const pg_tap taps[] = {{0, 0}, {1, 2}, {2, 5}};
    const ptrdiff_t width = n % 37 + 1, columns[16] = {0, 4, 8, 200, 202, 204, 400, 404, 6, 10, 90, 94, 98, 44, 40};
    EXACT(pair, other, SIZE / 2, codes, codes + SIZE / 2, SIZE / 2, other);
    for (int start = PG_FRESH; start <= PG_ADD; start++)
        for (ptrdiff_t step = 1; step <= 2; step++) {
            pg_product p = {7,
                            5,
                            step == 1 ? 3 : 1,
                            2,
                            width,
                            taps,
                            x,
                            15,
                            3,
                            y,
                            100,
                            45,
                            (int)(n & 1),
                            out,
                            160,
                            80,
                            step,
                            start == PG_FRESH ? positive : NULL,
                            start,
                            0};
            CLOSE(product, out, 7 * 160, &p);
            p.a = other, p.b = other + 300, p.out = whole, p.bias = NULL;
            memset(whole, 1, sizeof whole);
            EXACT(pair_product, whole, 7 * 160, &p);
            p.out = wide, p.wide = 1;
            EXACT(pair_product, wide, 2 * 7 * 160, &p);
        }
    EXACT(sums_to_floats, out, n, wide, 1, n, n % 2 ? 12345 : INT64_C(1) << 40, out);
    EXACT(sums_to_floats, out, n, whole, 0, n, n % 2 ? 12345 : INT64_C(1) << 40, out);
    EXACT(narrow, out, 3 * ((n + 1) / 2), codes, 3, n, out);
    EXACT(pair_planes, out, 3 * n, codes, 5, n, out);
    for (ptrdiff_t i = 0; i < SIZE; i++) other[i] = x[i] > 0.6f ? x[i] : 0;
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        const pg_product sparse = {19,
                                   width + 27,
                                   1,
                                   1,
                                   64 + n % 150,
                                   taps,
                                   other,
                                   by_rows ? 64 : 1,
                                   by_rows ? 1 : 19,
                                   y,
                                   50,
                                   0,
                                   0,
                                   out,
                                   215,
                                   0,
                                   1,
                                   NULL,
                                   by_rows ? PG_ADD : PG_FRESH,
                                   0};
        CLOSE(sparse_product, out, 19 * 215, &sparse);
    }
    CLOSE(dots, out, 4 * 6, x, 4, y, 6, n, positive, out, 6);
    wide[0] = vec->exact_dot(codes, codes + 1, n);
    show("exact_dot", "exact", wide, 2);
    CLOSE(filter, out, n, x, taps, 3, y, 0.5f, n, out);
    const pg_product lines = {5, 0,  n % 3 + 1, 2,   width + 15, taps, x, 100,  0,      y,
                              0, 50, 0,         out, 3,          0,    0, NULL, PG_ADD, 0};
    CLOSE(correlate, out, 15, &lines);
    CLOSE(row_sums, out, 5, x, 5, n, 1, out);
    EXACT(transpose, out, 2 * width * 16, x, columns, 16, 2, 160, width, out, 16);
}

static void windows(ptrdiff_t n) {
    for (ptrdiff_t stride = 1; stride <= 4; stride++) {
        const pg_windows w = {n, stride, 2, 1000, stride == 3 ? 9 : 2, 1, 0, stride == 3 ? 9 : 2};
        EXACT(copy_lines, out, 2 * n, x, 2, 1000, n, stride, out, n);
        EXACT(window_max, out, n, x, &w, out, NULL);
        EXACT(window_max, whole, n, x, &w, NULL, whole);
        for (ptrdiff_t i = 0; i < n; i++) other[i] = (float)whole[i];
        CLOSE(window_route, out, 2300, x, other, &w, stride != 2 || n % 2, out);
        CLOSE(window_mean, out, n, x, &w, 3.0f, out);
        CLOSE(window_spread, out, 2300, x, &w, 3.0f, (int)(n % 2), out);
    }
}

static void elementwise(ptrdiff_t n) {
    const pg_sgd sgd = {0.25f, 0.01f, 0.9f, 0.1f};
    for (int variant = 0; variant < 2; variant++) {
        const pg_norm_run run = {n, variant, 0.1f, 1.3f, positive, y};
        const pg_adam adam = pg_adam_at(1, 0.01, 0.5, 0.75, 1e-8, 0.1, variant, 0.25f);
        EXACT(scale, out, n, x, n, 0.3f, variant, out);
        EXACT(add, out, n, x, y, n, out);
        EXACT(rectify, out, n, x, n, 0.1f * (float)variant, 0.5f, out);
        EXACT(mark_between, out, n / 32 + 1, x, n, 0.5f, (uint8_t *)out);
        EXACT(pass_marked, out, n, x, (uint8_t *)y, n, 0.1f * (float)variant, out);
        EXACT(drop, out, n, x, n, 5, 8, 0.3f, 2.0f, out);
        for (int kind = variant; kind < 11; kind += 2) {
            EXACT(curve, out, n, kind, -0.5f, 0.7f, x, n, out);
            EXACT(curve_grad, out, n, kind, -0.5f, 0.7f, y, x, n, out);
        }
        CLOSE(softmax, out, 3 * n, x, 3, n, out);
        CLOSE(softmax_grad, out, 3 * n, y, x, 3, n, out);
        out[0] = vec->squared_deviations(x, n, 0.1f);
        show("squared_deviations", "close", out, 1);
        EXACT(normalize, out, n, x, &run, out);
        CLOSE(norm_sums, out, 2, y, x, &run, out);
        EXACT(norm_products, out, n, y, x, &run, out);
        EXACT(norm_dx, out, n, y, x, &run, positive, out);
        EXACT(sgd_velocity, out, n, x, y, variant ? positive : NULL, n, &sgd, out);
        EXACT(sgd_weights, out, n, x, n % 2 ? y : NULL, variant ? positive : NULL, n, &sgd, out);
        EXACT(descend, out, n, x, y, n, 0.1f, out);
        EXACT(adam_first, out, n, x, y, n, &adam, out);
        EXACT(adam_second, out, n, x, positive, n, &adam, out);
        EXACT(adam_weights, out, n, x, y, codes, positive, n, &adam, out);
    }
}

static void bytes(ptrdiff_t n) {
    const uint8_t *a = (const uint8_t *)x, *b = (const uint8_t *)y;
    const pg_code_sum sum = {{1 << 30, 1518500250, 1300000001}, {-1, -2, -19}, {3, 200, 117}, {21, 20}};
    EXACT(add_codes, out, n / 4 + 2, a, b, n, &sum, (uint8_t *)out);
    EXACT(put_on_grid, out, n / 4 + 2, x, n, 0.006f, 100, (uint8_t *)out);
    EXACT(code_sums, whole, 5, a, 5, n, whole);
    static uint8_t work[1 << 18];
    const ptrdiff_t width = n % 23 + 1, channels = n % 37 + 1;
    for (int kind = 0; kind < 3; kind++) { /* pointwise, 3 by 3, depthwise */
        const ptrdiff_t taps = kind ? 3 : 1, outputs = kind == 2 ? channels : 35;
        const pg_byte_conv c = {{5, 3, taps, 2, 1, 0},
                                {width, width, taps, 1, 1, taps / 2},
                                kind == 2 ? channels : 1,
                                kind == 2 ? 1 : channels,
                                kind == 2 ? 1 : outputs,
                                0.02f,
                                1.0f,
                                121,
                                n % 2 ? 140 : 0,
                                1,
                                a,
                                b,
                                positive,
                                x,
                                NULL,
                                (uint8_t *)out};
        memset(work, (int)n, sizeof work);
        if (pg_lay_out_byte_conv(&c).end > (ptrdiff_t)sizeof work || !vec->convolve_bytes(&c, work)) exit(4);
        show("convolve_bytes", "exact", out, outputs * 3 * width / 4 + 8);
    }
}

int main(int argc, char **argv) {
    for (int index = 0; (vec = pg_usable_primitives(index)); index++)
        if (argc == 2 && !strcmp(vec->name, argv[1])) break;
    if (!vec) return 2;
    for (ptrdiff_t i = 0; i < SIZE; i++) {
        x[i] = 2 * pg_noise(1, i) - 1;
        y[i] = 2 * pg_noise(2, i) - 1;
        positive[i] = pg_noise(3, i) / 4 + 0.01f;
        codes[i] = (float)pg_round_half_away(x[i] * 2047);
    }
    memcpy(out, y, sizeof y);
    const ptrdiff_t sizes[] = {1, 3, 8, 15, 31, 64, 70, 301};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        codecs(sizes[i]);
        products(sizes[i]);
        bytes(sizes[i]);
        windows(sizes[i]);
        elementwise(sizes[i]);
    }
    return close_calls() ? 0 : 3;
}
