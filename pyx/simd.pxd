# The vector primitives. vector/primitives.h and the headers beside it say what each does.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from packgrad.core.rules cimport pg_adam, pg_sgd, pg_tensor


cdef extern from "vector/subnormals.h" nogil:
    const uint64_t PG_FLUSH_SUBNORMALS
    uint64_t pg_float_mode()
    void pg_set_float_mode(uint64_t mode)


cdef extern from "vector/primitives.h" nogil:
    enum:
        PG_MAX_LANES
        PG_FRESH
        PG_RESUME
        PG_ADD

    ctypedef struct pg_rounding:
        float factor
        const float* scale
        const int32_t* zero
        ptrdiff_t group
        int32_t lowest, highest
        bint stochastic
        uint32_t key
        ptrdiff_t first
        bint steady

    ctypedef struct pg_tap:
        ptrdiff_t a, b

    ctypedef struct pg_product:
        ptrdiff_t rows, depth, tap_count, lines, width
        const pg_tap* taps
        const float* a
        ptrdiff_t a_row, a_depth
        const float* b
        ptrdiff_t b_depth, b_line
        bint b_padded
        void* out
        ptrdiff_t out_row, out_line, out_step
        const float* bias
        int start
        bint wide

    ctypedef struct pg_windows:
        ptrdiff_t count, stride, rows, row_step, taps, tap_step
        int32_t first_tap, taps_per_row

    ctypedef struct pg_norm_run:
        ptrdiff_t count, step
        float mean, inverse_deviation
        const float* weight
        const float* bias

    ctypedef struct pg_code_sum:
        int32_t mantissa[3]
        int32_t exponent[3]
        int32_t zero[3]
        int32_t left[2]

    ctypedef struct pg_slide:
        ptrdiff_t size, out, kernel, stride, dilation, pad

    ctypedef struct pg_byte_conv:
        pg_slide height, width
        ptrdiff_t groups, group_inputs, group_outputs
        float x_scale, y_scale
        int32_t x_zero, y_zero, per_row
        const uint8_t* x
        const uint8_t* weight
        const float* weight_scales
        const float* bias
        const float* bias_scales
        uint8_t* out

    ctypedef struct pg_byte_conv_work:
        ptrdiff_t end

    ctypedef struct pg_primitives:
        const char* name

        void (*decode)(const pg_tensor*, ptrdiff_t, ptrdiff_t, float, bint, float*) nogil
        void (*magnitudes)(const float*, ptrdiff_t, ptrdiff_t, float*) nogil
        void (*ranges)(const float*, ptrdiff_t, ptrdiff_t, float*, float*) nogil
        ptrdiff_t (*leading_zeros)(const float*, ptrdiff_t) nogil
        bint (*symmetric_scales)(const float*, ptrdiff_t, int32_t, bint, float*) nogil
        void (*quantize)(const float*, ptrdiff_t, const pg_rounding*, int32_t*) nogil
        void (*pack)(const int32_t*, ptrdiff_t, int, uint8_t*) nogil

        void (*product)(const pg_product*) nogil
        void (*pair_product)(const pg_product*) nogil
        void (*narrow)(const float*, ptrdiff_t, ptrdiff_t, float*) nogil
        void (*pair)(const float*, const float*, ptrdiff_t, float*) nogil
        void (*pair_planes)(const float*, ptrdiff_t, ptrdiff_t, float*) nogil
        void (*sums_to_floats)(const void*, bint, ptrdiff_t, int64_t, float*) nogil

        void (*sparse_product)(const pg_product*) nogil

        void (*add_codes)(
            const uint8_t*, const uint8_t*, ptrdiff_t, const pg_code_sum*, uint8_t*
        ) nogil
        bint (*put_on_grid)(const float*, ptrdiff_t, float, int32_t, uint8_t*) nogil
        bint (*convolve_bytes)(const pg_byte_conv*, void*) nogil

        void (*dots)(
            const float*, ptrdiff_t, const float*, ptrdiff_t, ptrdiff_t, const float*, float*,
            ptrdiff_t
        ) nogil
        int64_t (*exact_dot)(const float*, const float*, ptrdiff_t) nogil
        void (*row_sums)(const float*, ptrdiff_t, ptrdiff_t, bint, float*) nogil
        void (*filter)(
            const float*, const pg_tap*, ptrdiff_t, const float*, float, ptrdiff_t, float*
        ) nogil
        void (*correlate)(const pg_product*) nogil

        void (*copy_lines)(
            const float*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, float*, ptrdiff_t
        ) nogil
        void (*transpose)(
            const void*, const ptrdiff_t*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, float*,
            ptrdiff_t
        ) nogil
        void (*code_sums)(const uint8_t*, ptrdiff_t, ptrdiff_t, int32_t*) nogil
        void (*window_max)(const float*, const pg_windows*, float*, int32_t*) nogil
        void (*window_route)(const float*, const float*, const pg_windows*, bint, float*) nogil
        void (*window_mean)(const float*, const pg_windows*, float, float*) nogil
        void (*window_spread)(const float*, const pg_windows*, float, bint, float*) nogil

        void (*scale)(const float*, ptrdiff_t, float, bint, float*) nogil
        void (*add)(const float*, const float*, ptrdiff_t, float*) nogil
        void (*rectify)(const float*, ptrdiff_t, float, float, float*) nogil
        void (*mark_between)(const float*, ptrdiff_t, float, uint8_t*) nogil
        void (*pass_marked)(const float*, const uint8_t*, ptrdiff_t, float, float*) nogil
        void (*drop)(const float*, ptrdiff_t, uint32_t, ptrdiff_t, float, float, float*) nogil

        void (*curve)(int, float, float, const float*, ptrdiff_t, float*) nogil
        void (*curve_grad)(int, float, float, const float*, const float*, ptrdiff_t, float*) nogil
        void (*softmax)(const float*, ptrdiff_t, ptrdiff_t, float*) nogil
        void (*softmax_grad)(const float*, const float*, ptrdiff_t, ptrdiff_t, float*) nogil

        float (*squared_deviations)(const float*, ptrdiff_t, float) nogil
        void (*normalize)(const float*, const pg_norm_run*, float*) nogil
        void (*norm_sums)(const float*, const float*, const pg_norm_run*, float*) nogil
        void (*norm_products)(const float*, const float*, const pg_norm_run*, float*) nogil
        void (*norm_dx)(const float*, const float*, const pg_norm_run*, const float*, float*) nogil

        void (*sgd_velocity)(
            const float*, const float*, const float*, ptrdiff_t, const pg_sgd*, float*
        ) nogil
        void (*sgd_weights)(
            const float*, const float*, const float*, ptrdiff_t, const pg_sgd*, float*
        ) nogil
        void (*descend)(const float*, const float*, ptrdiff_t, float, float*) nogil
        void (*adam_first)(const float*, const float*, ptrdiff_t, const pg_adam*, float*) nogil
        void (*adam_second)(const float*, const float*, ptrdiff_t, const pg_adam*, float*) nogil
        void (*adam_weights)(
            const float*, const float*, const float*, const float*, ptrdiff_t, const pg_adam*,
            float*
        ) nogil

    const pg_primitives* pg_usable_primitives(int index)


cdef extern from "vector/byte_conv.h" nogil:
    pg_byte_conv_work pg_lay_out_byte_conv(const pg_byte_conv*)


# The table chosen at import.
cdef const pg_primitives* vec


cdef inline bint is_zero(const float* values, Py_ssize_t count) noexcept nogil:
    return values[0] == 0 and vec.leading_zeros(values, count) == count
