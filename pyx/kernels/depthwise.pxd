# Convolutions in which each channel has one filter to itself, in float arithmetic.

from packgrad.core.kernels.planes cimport Planes
from packgrad.core.simd cimport pg_tap


# One channel's window positions, and the scratch to compute them in.
ctypedef struct Depthwise:
    const Planes* planes
    const pg_tap* taps
    Py_ssize_t tap_count
    Py_ssize_t lines, width
    float* plane  # with its padding zeroed
    float* flat   # as large as a plane, and a vector more


cdef void filter_channels(
    const Depthwise* d, Py_ssize_t channels, const float* source, const float* weight,
    const float* bias, float* out
) noexcept nogil
cdef void correlate_channels(
    const Depthwise* d, Py_ssize_t channels, const float* dy, const float* x, bint add, float* out
) noexcept nogil
