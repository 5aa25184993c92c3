# A convolution's weight gradient, vectorized along a row of the weight.
#
# A panel holds the input under some windows, transposed: a row for each position, and a column for
# each of some elements of the weight's row. On codes, a row is two neighbouring positions.

from packgrad.core.kernel cimport Call
from packgrad.core.kernels.planes cimport Planes
from packgrad.core.simd cimport pg_product, pg_tap


ctypedef struct Panels:
    const Planes* planes
    Py_ssize_t tap_count
    Py_ssize_t row                    # elements in a row of the weight
    Py_ssize_t lines, width           # of the output; in integer arithmetic, in pairs
    Py_ssize_t depth, columns         # of one panel
    Py_ssize_t channels, size         # that one panel draws on, and the words that it takes

    # Scratch, for the caller to provide.
    const pg_tap* taps
    float* copy
    float* narrow_copy
    float* panel


cdef Panels panels_for(
    const Planes* planes, Py_ssize_t inputs, Py_ssize_t taps, Py_ssize_t lines, Py_ssize_t width,
    Py_ssize_t rows, bint integer
) noexcept nogil
cdef void correlate_panels(
    const Panels* panels, const Call* call, pg_product p, const float* x
) noexcept nogil
