"""Depthwise convolutions. With one row of weights there is nothing to tile, and lines are often
shorter than a vector, so a whole plane is taken as one line, the gaps between its lines included.
"""

from libc.string cimport memset

from packgrad.core.kernels.axis cimport ceil_div
from packgrad.core.kernels.planes cimport fill_planes
from packgrad.core.simd cimport PG_ADD, PG_FRESH, PG_MAX_LANES, pg_product, vec


cdef inline Py_ssize_t flat_length(const Depthwise* d) noexcept nogil:
    return (d.lines - 1) * d.planes.width.extent + d.width


cdef void filter_channels(
    const Depthwise* d, Py_ssize_t channels, const float* source, const float* weight,
    const float* bias, float* out
) noexcept nogil:
    cdef Py_ssize_t channel, size = d.planes.height.size * d.planes.width.size
    for channel in range(channels):
        fill_planes(d.planes, source + channel * size, 1, d.plane)
        vec.filter(
            d.plane, d.taps, d.tap_count, weight + channel * d.tap_count,
            bias[channel] if bias != NULL else 0, flat_length(d), d.flat
        )
        vec.copy_lines(
            d.flat, d.lines, d.planes.width.extent, d.width, 1, out + channel * d.lines * d.width,
            d.width
        )


cdef void correlate_channels(
    const Depthwise* d, Py_ssize_t channels, const float* dy, const float* x, bint add, float* out
) noexcept nogil:
    cdef Py_ssize_t channel, size = d.planes.height.size * d.planes.width.size
    cdef pg_product p
    memset(&p, 0, sizeof(p))
    p.rows, p.lines, p.width = 1, 1, ceil_div(flat_length(d), PG_MAX_LANES) * PG_MAX_LANES
    p.a, p.b, p.taps, p.tap_count = d.flat, d.plane, d.taps, d.tap_count
    p.start = PG_ADD if add else PG_FRESH
    memset(d.flat, 0, 4 * p.width)  # so that the gaps add nothing
    for channel in range(channels):
        fill_planes(d.planes, x + channel * size, 1, d.plane)
        vec.copy_lines(
            dy + channel * d.lines * d.width, d.lines, d.width, d.width, 1, d.flat,
            d.planes.width.extent
        )
        p.out = out + channel * d.tap_count
        vec.correlate(&p)
