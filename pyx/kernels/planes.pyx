"""Padded, phase-split copies of channels, and the tap offsets into them."""

from libc.string cimport memset

from packgrad.core.kernels.axis cimport ceil_div, span_of
from packgrad.core.simd cimport PG_MAX_LANES, vec


cdef enum:
    SHORT_GAP = 8


cdef Planes planes_of(Side height, Side width) noexcept nogil:
    return Planes(
        height, width, height.phases * height.extent * width.phases * width.extent,
        is_plain(&height) and is_plain(&width)
    )


cdef inline bint is_plain(const Side* side) noexcept nogil:
    return side.stride == 1 and side.pad == 0 and side.extent == side.size


cdef Side input_side(const Axis* axis) noexcept nogil:
    cdef Py_ssize_t span = span_of(axis)
    return Side(
        axis.size, axis.pad, axis.stride, min(axis.stride, span),
        axis.out + (span - 1) // axis.stride
    )


cdef Side gradient_side(const Axis* axis) noexcept nogil:
    cdef Py_ssize_t lead = ceil_div(span_of(axis) - 1 - axis.pad, axis.stride)
    return Side(axis.out, lead, 1, 1, lead + (axis.size - 1 + axis.pad) // axis.stride + 1)


cdef Planes input_planes(const Axis* height, const Axis* width) noexcept nogil:
    """For reading the input under every window."""
    return planes_of(input_side(height), input_side(width))


cdef Planes gradient_planes(const Axis* height, const Axis* width) noexcept nogil:
    """For reading the output's gradient from every input position."""
    return planes_of(gradient_side(height), gradient_side(width))


cdef inline Py_ssize_t inside(const Side* side, Py_ssize_t phase, Py_ssize_t* first) noexcept nogil:
    """How many positions of a phase are not padding, and the first of them."""
    first[0] = ceil_div(side.pad - phase, side.stride)
    return min(side.extent, ceil_div(side.size + side.pad - phase, side.stride)) - first[0]


cdef void clear_padding(const Planes* planes, float* copy, Py_ssize_t nbytes) noexcept nogil:
    """Zeroes at least the padding of some channels' planes, and the spare vector after them."""
    cdef const Side* width = &planes.width
    cdef Py_ssize_t at = 0, end = nbytes // 4, gap = planes.size - width.size
    cdef bint single_lines = planes.size == width.extent and planes.height.pad == 0
    if not (end and single_lines and width.stride == 1 and width.pad <= gap <= SHORT_GAP):
        memset(copy, 0, nbytes)
        return
    # One short store covers the gap from each line's end to the next one's start.
    memset(copy, 0, 4 * SHORT_GAP)
    while at + PG_MAX_LANES < end:
        memset(copy + at + width.pad + width.size, 0, 4 * SHORT_GAP)
        at += planes.size
    memset(copy + end - PG_MAX_LANES, 0, 4 * PG_MAX_LANES)


cdef void fill_planes(
    const Planes* planes, const float* source, Py_ssize_t channels, float* copy
) noexcept nogil:
    """Copies channels into planes whose padding is already 0."""
    cdef const Side* height = &planes.height
    cdef const Side* width = &planes.width
    cdef Py_ssize_t channel_size = height.size * width.size
    cdef Py_ssize_t row_phase, phase, top, left, lines, count, channel
    cdef const float* start
    cdef float* to
    for row_phase in range(height.phases):
        lines = inside(height, row_phase, &top)
        for phase in range(width.phases):
            count = inside(width, phase, &left)
            if lines <= 0 or count <= 0:
                continue
            start = source + (top * height.stride + row_phase - height.pad) * width.size
            start += left * width.stride + phase - width.pad
            to = copy + ((row_phase * width.phases + phase) * height.extent + top) * width.extent
            to += left
            if lines == 1:
                vec.copy_lines(start, channels, channel_size, count, width.stride, to, planes.size)
                continue
            for channel in range(channels):
                vec.copy_lines(
                    start + channel * channel_size, lines, height.stride * width.size, count,
                    width.stride, to + channel * planes.size, width.extent
                )


cdef inline Py_ssize_t place_of(
    Py_ssize_t position, Py_ssize_t stride, Py_ssize_t per_phase, Py_ssize_t per_step
) noexcept nogil:
    if stride < 2:  # spares the common case a division
        return position * per_step
    return position % stride * per_phase + position // stride * per_step


cdef void list_taps(
    const Planes* planes, const Axis* height, const Axis* width, pg_tap* taps
) noexcept nogil:
    """Each tap's place in the weight, and in a channel of `input_planes`."""
    cdef Py_ssize_t ky, kx, y, x, index = 0
    cdef Py_ssize_t line = planes.width.extent, phase_size = planes.height.extent * line
    for ky in range(height.kernel):
        y = place_of(ky * height.dilation, height.stride, planes.width.phases * phase_size, line)
        for kx in range(width.kernel):
            x = place_of(kx * width.dilation, width.stride, phase_size, 1)
            taps[index] = pg_tap(index, y + x)
            index += 1


cdef Py_ssize_t list_reaching_taps(
    const Planes* planes, const Axis* height, const Axis* width, Py_ssize_t line,
    Py_ssize_t column, pg_tap* taps
) noexcept nogil:
    """The taps that reach one input position, placed in a channel of `gradient_planes`.

    The same taps reach every position a whole number of strides further on.
    """
    cdef Py_ssize_t ky, kx, y, x, count = 0
    for ky in range(height.kernel):
        y = line + height.pad - ky * height.dilation + planes.height.pad * height.stride
        if y % height.stride:
            continue
        for kx in range(width.kernel):
            x = column + width.pad - kx * width.dilation + planes.width.pad * width.stride
            if x % width.stride == 0:
                taps[count].a = ky * width.kernel + kx
                taps[count].b = y // height.stride * planes.width.extent + x // width.stride
                count += 1
    return count
