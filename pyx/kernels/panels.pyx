"""A convolution's weight gradient, as products with transposed panels of its input."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t

from packgrad.core.kernels.axis cimport ceil_div
from packgrad.core.kernels.planes cimport fill_planes
from packgrad.core.kernels.products cimport multiply
from packgrad.core.simd cimport PG_ADD, PG_MAX_LANES, vec


cdef enum:
    # Float sums restart with each panel, so its depth must not depend on the block.
    FLOAT_DEPTH = 32
    INTEGER_DEPTH = 64
    # Only a wide panel gains from skipping zeros. A short block means that memory is scarce.
    NARROW = 16
    WIDEST = 96
    SHORT_BLOCK = 12

cdef pg_tap ONLY_TAP = pg_tap(0, 0)


cdef Panels panels_for(
    const Planes* planes, Py_ssize_t inputs, Py_ssize_t taps, Py_ssize_t lines, Py_ssize_t width,
    Py_ssize_t rows, bint integer
) noexcept nogil:
    """The sizes for an output of `lines` by `width`. None is larger for fewer `rows`."""
    cdef Py_ssize_t row = inputs * taps
    cdef Py_ssize_t most = NARROW if rows < SHORT_BLOCK else min(4 * rows, <Py_ssize_t>WIDEST)
    if integer:  # their product skips no zeros, and two vectors fill its tiles
        most = min(most, 2 * <Py_ssize_t>PG_MAX_LANES)
    cdef Py_ssize_t columns = ceil_div(row, ceil_div(row, most) * PG_MAX_LANES) * PG_MAX_LANES
    width = ceil_div(width, 1 + integer)
    cdef Py_ssize_t depth = min(lines * width, INTEGER_DEPTH if integer else FLOAT_DEPTH)
    cdef Py_ssize_t channels = min(inputs, ceil_div(columns - 1, taps) + 1)
    return Panels(
        planes, taps, row, lines, width, depth, columns, channels,
        columns * (depth + (3 if width % 4 else 0)), NULL, NULL, NULL, NULL
    )


cdef void correlate_panels(
    const Panels* panels, const Call* call, pg_product p, const float* x
) noexcept nogil:
    """Completes and runs `p`, which says where dy and the result lie, for one group's `x`."""
    cdef ptrdiff_t[WIDEST] offsets
    cdef Py_ssize_t column = 0, channels, value_bytes = 2 if call.integer else 4
    cdef const Planes* planes = panels.planes
    p.tap_count, p.taps, p.lines = 1, &ONLY_TAP, 1
    p.b, p.b_depth, p.b_padded = panels.panel, panels.columns, True
    while column < panels.row:
        p.width = min(panels.columns, panels.row - column)
        channels = list_columns(panels, column % panels.tap_count, p.width, value_bytes, offsets)
        fill_planes(
            planes, x + column // panels.tap_count * planes.height.size * planes.width.size,
            channels, panels.copy
        )
        if call.integer:
            vec.narrow(panels.copy, 1, channels * planes.size, panels.narrow_copy)
        down_the_positions(panels, call, p, offsets)
        p.out = <void*>(<int64_t*>p.out + p.width) if p.wide else <void*>(<float*>p.out + p.width)
        column += p.width


cdef Py_ssize_t list_columns(
    const Panels* panels, Py_ssize_t tap, Py_ssize_t count, Py_ssize_t value_bytes,
    ptrdiff_t* offsets
) noexcept nogil:
    """Each column's byte in the copy, from `tap` of its first channel. Returns the channels."""
    cdef Py_ssize_t taps = panels.tap_count, plane_bytes = panels.planes.size * value_bytes
    cdef Py_ssize_t start, column, offset
    for start in range(min(taps, count)):
        column = start
        if tap + start < taps:
            offset = panels.taps[tap + start].b * value_bytes
        else:
            offset = panels.taps[tap + start - taps].b * value_bytes + plane_bytes
        while column < count:
            offsets[column] = offset
            column, offset = column + taps, offset + plane_bytes
    for column in range(count, panels.columns):
        offsets[column] = 0
    return ceil_div(tap + count, taps)


cdef void down_the_positions(
    const Panels* panels, const Call* call, pg_product p, const ptrdiff_t* offsets
) noexcept nogil:
    cdef const char* copy = <const char*>(panels.narrow_copy if call.integer else panels.copy)
    cdef Py_ssize_t line_bytes = panels.planes.width.extent * (2 if call.integer else 4)
    cdef Py_ssize_t left = panels.lines * panels.width, position = 0, depth, done, lines, count
    while left:
        depth, done = min(panels.depth, left), 0
        while done < depth:
            count = min(depth - done, panels.width - position)
            lines = 1 if position or 2 * count > depth - done else (depth - done) // count
            vec.transpose(
                copy + 4 * position, offsets, p.width, lines, line_bytes, count,
                panels.panel + done * panels.columns, panels.columns
            )
            done += lines * count
            position += count
            if position == panels.width:
                copy, position = copy + lines * line_bytes, 0
        if call.integer:
            p.depth = 2 * depth
            multiply(&p, call)
        else:
            p.depth = depth
            vec.sparse_product(&p)
        p.a += depth
        p.start = PG_ADD
        left -= depth
