# The scalar rules of rules.h and update_rules.h.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t


cdef extern from "portable/rules.h" nogil:
    ctypedef struct pg_tensor:
        uint8_t* data
        float* scale
        int32_t* zero
        Py_ssize_t size, group
        int bits, stored_bits

    ctypedef struct pg_grid:
        float scale
        int32_t zero

    int32_t pg_highest_code(const pg_tensor* t)
    int32_t pg_lowest_code(const pg_tensor* t)
    uint32_t pg_noise_key(uint64_t seed, uint64_t counter, uint32_t noise)
    uint32_t pg_draw(uint64_t seed, uint64_t counter, uint32_t noise, uint32_t count)
    int32_t pg_round_half_away(float x)

    enum: PG_REVIEW_PERIOD
    int32_t pg_count_at_ends(
        const pg_tensor* t, Py_ssize_t first, const float* values, Py_ssize_t count
    )
    bint pg_scale_stays(float scale, float magnitude, float highest)


cdef extern from "portable/update_rules.h" nogil:
    ctypedef struct pg_sgd:
        float mean_factor, weight_decay, momentum, lr

    ctypedef struct pg_adam:
        pass

    pg_adam pg_adam_at(
        double step, double lr, double beta1, double beta2, double eps, double weight_decay,
        bint packed, float mean_factor
    )
