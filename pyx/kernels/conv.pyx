"""The three products of a convolution, in one or two dimensions.

The weight is [outputs, inputs / groups, taps], cut by its rows. A transposed convolution uses the
same kernels with the roles of input and output exchanged.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from packgrad.core.kernel cimport OK, Call, Kernel, Operand
from packgrad.core.kernels.axis cimport Axis, ceil_div
from packgrad.core.kernels.depthwise cimport Depthwise, correlate_channels, filter_channels
from packgrad.core.kernels.panels cimport Panels, correlate_panels, panels_for
from packgrad.core.kernels.planes cimport (
    Planes, clear_padding, fill_planes, gradient_planes, input_planes, list_reaching_taps,
    list_taps
)
from packgrad.core.kernels.products cimport (
    carve, choose_result, finish_sums, multiply, needs_wide_sums, pair_along
)
from packgrad.core.simd cimport (
    PG_ADD, PG_FRESH, PG_MAX_LANES, PG_RESUME, is_zero, pg_product, pg_tap, vec
)

from functools import partial

from packgrad.core.blocks import Blocks
from packgrad.core.checks import checked_shape
from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernels.geometry import sliced, two_axes, unpadded
from packgrad.core.kernels.int8 import Int8Conv
from packgrad.core.kernels.integer_products import with_integer_twin
from packgrad.core.peepholes import Peepholes
from packgrad.core.sliding import windowed
from packgrad.core.tiles import CORRELATING, GATHERING, SPREADING


cdef enum:
    # From this many positions on, summing along them and across lanes at the end costs less.
    LONG_PLANE = 128
    LONG_LINE = 32
    # A product is slow on shorter lines, unless it may read past their ends.
    SHORT_LINE = 8

ctypedef struct Work:
    pg_tap* taps
    float* planes
    float* panel
    float* pairs    # integer arithmetic only
    int64_t* sums   # likewise
    Py_ssize_t planes_bytes, nbytes


def _panel_bytes(group_outputs, depth, rows, integer):
    """The scratch that `pg_panel_room` of portable/kernels/conv.h counts on."""
    rows = min(rows, group_outputs)
    return 16 * min(depth, 8 * min(rows, 8)) if rows >= 4 else 0


cdef class _Convolution(Kernel):
    cdef Axis height, width
    cdef Planes planes
    cdef Py_ssize_t inputs, outputs, group_inputs, group_outputs
    cdef Py_ssize_t taps, row, in_size, out_size
    cdef bint has_bias, depthwise
    cdef tuple geometry

    def __cinit__(self, inputs, outputs, groups, axes, has_bias=False):
        self.geometry = inputs, outputs, groups, tuple(axes)
        height, width = two_axes(axes)
        reach = [axis.size + axis.span + axis.out * axis.stride for axis in (height, width)]
        checked_shape("a padded channel", [side // 3 or 1 for side in reach])
        self.height, self.width = height._asdict(), width._asdict()
        self.inputs, self.outputs = inputs, outputs
        self.group_inputs, self.group_outputs = inputs // groups, outputs // groups
        self.taps = height.kernel * width.kernel
        self.row = self.group_inputs * self.taps
        self.in_size, self.out_size = height.size * width.size, height.out * width.out
        self.has_bias = has_bias
        self.depthwise = inputs == outputs == groups
        self.planes = input_planes(&self.height, &self.width)

    def _counterpart(self, name, tiles, viewed, blocks, depth):
        """Where there are groups, the operands in `viewed` are read one group of x at a time.

        A device may cut the work into `blocks`. A panel of the function is at most `depth` deep.
        """
        panel = partial(_panel_bytes, self.group_outputs, depth)
        groups = {"group_inputs": self.group_inputs, "group_outputs": self.group_outputs}
        axes = {"height": self.height, "width": self.width}
        products = self.outputs * self.row * self.out_size
        widths = dict.fromkeys(viewed, self.group_inputs * self.in_size)
        if self.group_outputs < self.outputs:
            peepholes = Peepholes(widths, 0, blocks)
        else:
            peepholes = None if viewed else Peepholes({}, 0, blocks, work=None)
        return with_integer_twin(BuiltIn(
            "conv", name, "pg_conv", axes | groups, panel, tiles=tiles, products=products,
            peepholes=peepholes
        ))

    def _unpadded(self, padding):
        """The same kernel for an input that has not been through the movement `padding`."""
        inputs, outputs, groups, axes = self.geometry
        axes = unpadded(padding, inputs, axes)
        return axes and type(self)(inputs, outputs, groups, axes, self.has_bias)

    def _sliced(self, gradient):
        """The same kernel for a slice of the output, whose gradient has that movement."""
        inputs, outputs, groups, axes = self.geometry
        axes = sliced(gradient, outputs, axes)
        return axes and type(self)(inputs, outputs, groups, axes, self.has_bias)

    def work_bytes(self, rows, integer):
        if self.depthwise and not integer:
            return self.depthwise_work(NULL).nbytes
        return self.work(NULL, rows, integer).nbytes

    cdef Work depthwise_work(self, void* work) noexcept nogil:
        return self.lay_out(work, 1, self.planes.size + PG_MAX_LANES, 0, 0)

    cdef Depthwise begin_depthwise(self, const Call* call, bint backwards) noexcept nogil:
        """For positions of the output or, `backwards`, of the input."""
        cdef Work work = self.depthwise_work(call.work)
        clear_padding(&self.planes, work.planes, work.planes_bytes)
        if backwards:
            list_reaching_taps(&self.planes, &self.height, &self.width, 0, 0, work.taps)
        else:
            list_taps(&self.planes, &self.height, &self.width, work.taps)
        return Depthwise(
            &self.planes, work.taps, self.taps, self.height.size if backwards else self.height.out,
            self.width.size if backwards else self.width.out, work.planes, work.panel
        )

    cdef int filter_depthwise(self, const Call* call, bint backwards, float* out) noexcept nogil:
        cdef Depthwise d = self.begin_depthwise(call, backwards)
        cdef Py_ssize_t source_size = self.out_size if backwards else self.in_size
        filter_channels(
            &d, call.rows, call.operands[0].values + call.first * source_size,
            call.operands[1].values,
            call.operands[2].values + call.first if self.has_bias else NULL, out
        )
        return OK

    cdef Work work(self, void* work, Py_ssize_t rows, bint integer) noexcept nogil:
        return self.lay_out(work, 0, 0, 0, 0)

    cdef Work lay_out(
        self, void* work, Py_ssize_t channels, Py_ssize_t panel, Py_ssize_t pairs, Py_ssize_t sums
    ) noexcept nogil:
        cdef Work parts
        parts.nbytes = 0
        parts.planes_bytes = 4 * (channels * self.planes.size + PG_MAX_LANES) if channels else 0
        parts.taps = <pg_tap*>carve(<char*>work, &parts.nbytes, self.taps * sizeof(pg_tap))
        parts.panel = <float*>carve(<char*>work, &parts.nbytes, 4 * panel)
        parts.planes = <float*>carve(<char*>work, &parts.nbytes, parts.planes_bytes)
        parts.pairs = <float*>carve(<char*>work, &parts.nbytes, 4 * pairs)
        parts.sums = <int64_t*>carve(<char*>work, &parts.nbytes, 8 * sums)
        return parts

    cdef inline bint copies(self, bint integer, Py_ssize_t line) noexcept nogil:
        """Whether lines of this length need planes, or can be read where they lie."""
        return integer or not self.planes.plain or line < SHORT_LINE

    cdef inline Py_ssize_t rows_in_group(self, const Call* call, Py_ssize_t row) noexcept nogil:
        """How many of the block's rows from `row` on belong to one group."""
        return min(call.first + call.rows - row, self.group_outputs - row % self.group_outputs)


cdef class ConvForward(_Convolution):
    """(x, weight[, bias])"""

    def __init__(self, inputs, outputs, groups, axes, has_bias=False):
        Kernel.__init__(
            self, [inputs * self.in_size, outputs * self.row] + [outputs] * has_bias,
            outputs * self.out_size, blocks=Blocks(outputs, (1,)), integer=True
        )
        self.c_counterpart = self._counterpart(
            "pg_conv_forward", GATHERING, [0], self._blocks, self.row
        )

    def after_move(self, index, movement):
        return self._unpadded(movement) if index == 0 else None

    def then_move(self, movement):
        return self._sliced(movement.backward())

    def over_time(self, lines):
        inputs, outputs, groups, axes = self.geometry
        piece = partial(ConvForward, inputs, outputs, groups, has_bias=self.has_bias)
        return windowed(lines[0], (inputs, outputs), axes, piece)

    def on_grids(self, operands, target):
        return Int8Conv(self.c_counterpart.parameters, operands, target)

    cdef Work work(self, void* work, Py_ssize_t rows, bint integer) noexcept nogil:
        return self.lay_out(
            work, self.group_inputs * self.copies(integer, self.width.out), 0,
            integer * rows * self.row, integer * min(rows, self.group_outputs) * self.out_size
        )

    cdef int run(self, Call* call) noexcept nogil:
        if self.depthwise and not call.integer:
            return self.filter_depthwise(call, False, call.out)
        cdef const Operand* x = &call.operands[0]
        cdef const Operand* bias = &call.operands[2] if self.has_bias else NULL
        cdef const float* weight = call.operands[1].values
        cdef Work work = self.work(call.work, call.rows, call.integer)
        cdef Py_ssize_t row = call.first, r
        cdef float* out
        cdef pg_product p = pg_product(
            rows=0, depth=self.group_inputs, tap_count=self.taps, lines=self.height.out,
            width=self.width.out, taps=work.taps, a=NULL, a_row=self.row, a_depth=self.taps, b=NULL,
            b_depth=self.planes.size, b_line=self.planes.width.extent,
            b_padded=work.planes_bytes > 0, out=NULL, out_row=self.out_size,
            out_line=self.width.out, out_step=1, bias=NULL, start=PG_FRESH,
            wide=needs_wide_sums(call, self.row)
        )
        if call.first == 0:
            list_taps(&self.planes, &self.height, &self.width, work.taps)
            clear_padding(&self.planes, work.planes, work.planes_bytes)
        if call.integer:
            choose_result(
                call, x.scale, is_zero(x.values, self.inputs * self.in_size), bias, self.outputs
            )
            pair_along(weight, call.rows * self.row, self.taps, work.pairs)
            weight, p.a_depth = work.pairs, 2 * self.taps

        while row < call.first + call.rows:
            p.rows = self.rows_in_group(call, row)
            p.a = weight + (row - call.first) * self.row
            p.b = x.values + row // self.group_outputs * self.group_inputs * self.in_size
            if p.b_padded:
                if row % self.group_outputs == 0:  # otherwise the block before left them ready
                    fill_planes(&self.planes, p.b, self.group_inputs, work.planes)
                    if call.integer:
                        vec.pair_planes(work.planes, p.depth, self.planes.size, work.planes)
                p.b = work.planes
            out = call.out + (row - call.first) * self.out_size
            p.out = <void*>work.sums if p.wide else <void*>out
            p.bias = bias.values + row if self.has_bias and not call.integer else NULL
            multiply(&p, call)
            for r in range(p.rows if call.integer else 0):
                finish_sums(
                    call, x.scale, work.sums + r * self.out_size if p.wide else NULL, self.out_size,
                    bias, row + r, out + r * self.out_size
                )
            row += p.rows
        return OK


cdef class ConvInputGrad(_Convolution):
    """(dy, weight[, bias]). Each block of the weight adds its share to the whole result."""

    def __init__(self, inputs, outputs, groups, axes, has_bias=False):
        Kernel.__init__(
            self, [outputs * self.out_size, outputs * self.row] + [inputs] * has_bias,
            inputs * self.in_size, blocks=Blocks(outputs, (1,), whole_result=True), integer=True
        )
        self.planes = gradient_planes(&self.height, &self.width)
        self.depthwise &= self.height.stride == 1 and self.width.stride == 1
        with_dy = Blocks(groups if groups > 1 else outputs, (0, 1), whole_result=groups == 1)
        self.c_counterpart = self._counterpart(
            "pg_conv_input_grad", SPREADING, [], with_dy, self.row
        )

    def after_move(self, index, movement):
        return self._sliced(movement) if index == 0 else None

    def then_move(self, movement):
        return self._unpadded(movement.backward())

    cdef Work work(self, void* work, Py_ssize_t rows, bint integer) noexcept nogil:
        # The sums go first: they last from block to block, and the last block may be shorter.
        cdef Py_ssize_t sums_bytes = 0
        cdef void* sums = carve(
            <char*>work, &sums_bytes, integer * 8 * self.group_inputs * self.in_size
        )
        cdef bint copies = self.copies(integer, self.width.size // self.width.stride)
        cdef Work parts = self.lay_out(
            <char*>work + sums_bytes if work != NULL else NULL,
            copies * min(rows, self.group_outputs), 0, integer * ((rows + 1) // 2) * self.row, 0
        )
        parts.sums = <int64_t*>sums
        parts.nbytes += sums_bytes
        return parts

    cdef int run(self, Call* call) noexcept nogil:
        if self.depthwise and not call.integer:
            return self.filter_depthwise(call, True, call.out + call.first * self.in_size)
        cdef const Operand* dy = &call.operands[0]
        cdef const Operand* bias = &call.operands[2] if self.has_bias else NULL
        cdef const float* weight = call.operands[1].values
        cdef Work work = self.work(call.work, call.rows, call.integer)
        cdef Py_ssize_t row = call.first, channel, r
        cdef float* out
        cdef pg_product p = pg_product(
            rows=self.group_inputs, depth=0, tap_count=0, lines=0, width=0, taps=work.taps, a=NULL,
            a_row=self.taps, a_depth=self.row, b=NULL, b_depth=self.planes.size,
            b_line=self.planes.width.extent, b_padded=work.planes_bytes > 0, out=NULL,
            out_row=self.in_size, out_line=self.height.stride * self.width.size,
            out_step=self.width.stride, bias=NULL, start=PG_FRESH,
            wide=needs_wide_sums(call, self.group_outputs * self.taps)
        )
        if call.first == 0:
            clear_padding(&self.planes, work.planes, work.planes_bytes)
        if call.integer:
            choose_result(
                call, dy.scale, self.has_bias and is_zero(dy.values, self.outputs * self.out_size),
                bias, self.inputs
            )

        while row < call.first + call.rows:
            channel = row // self.group_outputs * self.group_inputs
            out = call.out + channel * self.in_size
            p.depth = self.rows_in_group(call, row)
            p.a = weight + (row - call.first) * self.row
            p.b = dy.values + row * self.out_size
            if p.b_padded:
                fill_planes(&self.planes, p.b, p.depth, work.planes)
                if call.integer:
                    vec.pair_planes(work.planes, p.depth, self.planes.size, work.planes)
                    vec.pair_planes(p.a, p.depth, self.row, work.pairs)
                    p.a = work.pairs
                p.b = work.planes
            p.bias = bias.values + channel if self.has_bias and not call.integer else NULL
            p.start = PG_RESUME if row % self.group_outputs else PG_FRESH
            self.spread(call, &p, &work, out, row == 0)
            row += p.depth
            for r in range(p.rows if call.integer and row % self.group_outputs == 0 else 0):
                finish_sums(
                    call, dy.scale, work.sums + r * self.in_size if p.wide else NULL, self.in_size,
                    bias, channel + r, out + r * self.in_size
                )
        return OK

    cdef void spread(
        self, const Call* call, pg_product* p, const Work* work, float* out, bint first
    ) noexcept nogil:
        """One product for each set of input positions that the same taps reach."""
        cdef Py_ssize_t line, column, at
        cdef bint one_set = self.height.stride == 1 and self.width.stride == 1
        # With fewer taps than sets, some sets get nothing, and zeroing all at once is faster.
        cdef bint gaps = self.taps < self.height.stride * self.width.stride
        gaps &= p.bias == NULL and not p.wide
        if gaps and p.start == PG_FRESH:
            memset(out, 0, 4 * p.rows * self.in_size)
        for line in range(min(self.height.stride, self.height.size)):
            p.lines = ceil_div(self.height.size - line, self.height.stride)
            for column in range(min(self.width.stride, self.width.size)):
                p.width = ceil_div(self.width.size - column, self.width.stride)
                p.tap_count = self.taps if one_set and not first else list_reaching_taps(
                    &self.planes, &self.height, &self.width, line, column, work.taps
                )
                if gaps and p.tap_count == 0:
                    continue
                at = line * self.width.size + column
                p.out = <void*>(work.sums + at) if p.wide else <void*>(out + at)
                multiply(p, call)


cdef class ConvTransposed(ConvInputGrad):
    """(x, weight[, bias]): the same product as a forward pass."""

    def __init__(self, *geometry):
        super().__init__(*geometry)
        # Without a panel of scratch, a device's sums have one order in any blocks and tiles.
        self.c_counterpart = self.c_counterpart._replace(work_bytes=lambda rows, integer: 0)


cdef class ConvWeightGrad(_Convolution):
    """(dy, x). It vectorizes along a row of the weight, reading x through a transposed panel, or
    along the positions if there are many.
    """

    cdef bint long_planes

    def __init__(self, inputs, outputs, groups, axes, has_bias=False):
        Kernel.__init__(
            self, [outputs * self.out_size, inputs * self.in_size], outputs * self.row,
            blocks=Blocks(outputs, (0,)), integer=True, adds=True
        )
        self.long_planes = self.out_size >= LONG_PLANE and self.width.out >= LONG_LINE
        self.c_counterpart = self._counterpart(
            "pg_conv_weight_grad", CORRELATING, [1], self._blocks, self.out_size
        )._replace(terms=self.out_size)

    def after_move(self, index, movement):
        return self._unpadded(movement) if index == 1 else self._sliced(movement)

    cdef Panels panels(self, Py_ssize_t rows, bint integer) noexcept nogil:
        return panels_for(
            &self.planes, self.group_inputs, self.taps, self.height.out, self.width.out,
            min(rows, self.group_outputs), integer
        )

    cdef Work work(self, void* work, Py_ssize_t rows, bint integer) noexcept nogil:
        if self.long_planes and not integer:
            return self.lay_out(work, 1, 0, 0, 0)
        cdef Panels panels = self.panels(rows, integer)
        cdef Py_ssize_t narrow_copy = panels.channels * self.planes.size // 2 + PG_MAX_LANES
        return self.lay_out(
            work, panels.channels, panels.size + integer * narrow_copy,
            integer * rows * panels.lines * panels.width, integer * rows * self.row
        )

    cdef int run(self, Call* call) noexcept nogil:
        cdef const Operand* dy = &call.operands[0]
        cdef const float* a = dy.values
        cdef const float* x = call.operands[1].values
        cdef Depthwise d
        if self.depthwise and not call.integer:
            d = self.begin_depthwise(call, False)
            correlate_channels(&d, call.rows, a, x + call.first * self.in_size, call.add, call.out)
            return OK
        cdef Work work = self.work(call.work, call.rows, call.integer)
        cdef Panels panels = self.panels(call.rows, call.integer)
        cdef Py_ssize_t row = call.first, at
        cdef pg_product p = pg_product(
            rows=0, depth=0, tap_count=0, lines=0, width=0, taps=NULL, a=NULL,
            a_row=panels.lines * panels.width, a_depth=1, b=NULL, b_depth=0, b_line=0,
            b_padded=False, out=NULL, out_row=self.row, out_line=0, out_step=1, bias=NULL,
            start=PG_ADD if call.add else PG_FRESH, wide=needs_wide_sums(call, self.out_size)
        )
        panels.taps, panels.copy = work.taps, work.planes
        panels.panel, panels.narrow_copy = work.panel, work.panel + panels.size
        list_taps(&self.planes, &self.height, &self.width, work.taps)
        clear_padding(&self.planes, work.planes, work.planes_bytes)
        if call.integer:
            vec.narrow(a, call.rows * self.height.out, self.width.out, work.pairs)
            a = work.pairs

        while row < call.first + call.rows:
            p.rows = self.rows_in_group(call, row)
            x = call.operands[1].values
            x += row // self.group_outputs * self.group_inputs * self.in_size
            p.a = a + (row - call.first) * p.a_row
            at = (row - call.first) * self.row
            p.out = <void*>(work.sums + at) if p.wide else <void*>(call.out + at)
            if self.long_planes and not call.integer:
                self.along_positions(p, &work, x, call.out + at)
            else:
                correlate_panels(&panels, call, p, x)
            row += p.rows
        if call.integer:
            choose_result(call, dy.scale, False, NULL, 0)
            finish_sums(
                call, dy.scale, work.sums if p.wide else NULL, call.rows * self.row, NULL, 0,
                call.out
            )
        return OK

    cdef void along_positions(
        self, pg_product p, const Work* work, const float* x, float* out
    ) noexcept nogil:
        cdef Py_ssize_t channel
        p.lines, p.width = self.height.out, self.width.out
        p.taps, p.tap_count = work.taps, self.taps
        p.b, p.b_line = work.planes, self.planes.width.extent
        for channel in range(self.group_inputs):
            fill_planes(&self.planes, x + channel * self.in_size, 1, work.planes)
            p.out = out + channel * self.taps
            vec.correlate(&p)
