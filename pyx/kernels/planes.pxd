# Padded copies of channels, laid out so that each tap of a window reads a contiguous line.
#
# A strided input is split into phases: phase r holds padded positions r, r + stride, and so on.
# Any convolution is then one of stride 1 with a table of tap offsets.

from packgrad.core.kernels.axis cimport Axis
from packgrad.core.simd cimport pg_tap


ctypedef struct Side:
    Py_ssize_t size, pad, stride  # of the source
    Py_ssize_t phases, extent     # of the copy

ctypedef struct Planes:
    Side height, width
    Py_ssize_t size  # floats in a channel's copy
    bint plain       # the copy would equal the source


cdef Planes input_planes(const Axis* height, const Axis* width) noexcept nogil
cdef Planes gradient_planes(const Axis* height, const Axis* width) noexcept nogil
cdef void clear_padding(const Planes* planes, float* copy, Py_ssize_t nbytes) noexcept nogil
cdef void fill_planes(
    const Planes* planes, const float* source, Py_ssize_t channels, float* copy
) noexcept nogil
cdef void list_taps(
    const Planes* planes, const Axis* height, const Axis* width, pg_tap* taps
) noexcept nogil
cdef Py_ssize_t list_reaching_taps(
    const Planes* planes, const Axis* height, const Axis* width, Py_ssize_t line,
    Py_ssize_t column, pg_tap* taps
) noexcept nogil
