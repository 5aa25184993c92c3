/* Compiled once per instruction set, into the table PG_TABLE. */
#ifdef PG_X86_TARGET
/* There GCC spills AVX registers to a stack that it has not aligned for them, and an older Clang
 * declares no intrinsics for a function's own target. */
#if defined(_WIN32) && __clang_major__ < 19
#error "packgrad needs Clang 19 or later on Windows"
#endif

#include <immintrin.h>
#include <math.h>
#include <string.h>

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define COMPILE_FOR(set) PRAGMA(clang attribute push(__attribute__((target(set))), apply_to = function))
#else
#define COMPILE_FOR(set) PRAGMA(GCC target(set))
#endif
COMPILE_FOR(PG_X86_TARGET)
#endif

#include "primitives.h"

#include "lanes.h"

#include "decoding.h"
#include "dots.h"
#include "elementwise.h"
#include "encoding.h"
#include "layouts.h"
#include "measuring.h"
#include "norms.h"
#include "pools.h"
#include "products.h"
#include "rescaling.h"
#include "sparse.h"
#include "updates.h"

#include "byte_products.h"
#include "exponentials.h"

#include "curves.h"

const pg_primitives PG_TABLE = {
    PG_TABLE_NAME,
    decode,
    magnitudes,
    ranges,
    leading_zeros,
    symmetric_scales,
    quantize,
    pack,
    product,
    pair_product,
    narrow,
    pair,
    pair_planes,
    sums_to_floats,
    sparse_product,
    add_codes,
    put_on_grid,
    convolve_bytes,
    dots,
    exact_dot,
    row_sums,
    filter,
    correlate,
    copy_lines,
    transpose,
    code_sums,
    window_max,
    window_route,
    window_mean,
    window_spread,
    scale,
    add,
    rectify,
    mark_between,
    pass_marked,
    drop,
    curve,
    curve_grad,
    softmax,
    softmax_grad,
    squared_deviations,
    normalize,
    norm_sums,
    norm_products,
    norm_dx,
    sgd_velocity,
    sgd_weights,
    descend,
    adam_first,
    adam_second,
    adam_weights,
};

#if defined(PG_X86_TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
