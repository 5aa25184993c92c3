"""The recurrences of portable/kernels/recurrent.h, with vector code for their inner loops."""

from libc.stdint cimport int32_t

from packgrad.core.kernel cimport OK, Call, Kernel
from packgrad.core.simd cimport PG_RESUME, pg_product, pg_tap, vec

from collections import namedtuple

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernels.curves import CURVES
from packgrad.core.peepholes import Peepholes


cdef extern from "<portable/kernels/recurrent.h>" nogil:
    ctypedef struct pg_recurrent:
        int steps, hidden, directions, lstm, reverse, has_bias, gives
        float clip

    ctypedef struct pg_step_loops:
        const float* (*view)(const void*, int, int32_t) noexcept nogil
        void (*dots)(
            const void*, int, int32_t, int32_t, int32_t, const float*, float*
        ) noexcept nogil
        void (*mix)(const void*, int, int32_t, int32_t, const float*, float*) noexcept nogil
        void (*sigmoids)(const float*, int32_t, float*) noexcept nogil
        void (*tanhs)(const float*, int32_t, float*) noexcept nogil

    void pg_run_gates(const pg_step_loops*, const void*, const pg_recurrent*, float*, float*)
    void pg_run_states(const pg_step_loops*, const void*, const pg_recurrent*, float*, float*)
    void pg_run_gates_grad(const pg_step_loops*, const void*, const pg_recurrent*, float*, float*)
    void pg_run_reset_grad(const float*, const float*, int32_t, int32_t, float*)


cdef int SIGMOID = CURVES.index("sigmoid"), TANH = CURVES.index("tanh")

_STATES = ("outputs", "earlier outputs", "earlier memories")  # in the order of the header's enum

#: One direction of one layer, over `steps` steps. A `clip` other than 0 bounds the memory.
Sweep = namedtuple("Sweep", ["steps", "hidden", "lstm", "reverse", "clip"])


cdef const float* view(const void* call, int operand, int32_t at) noexcept nogil:
    return (<const Call*>call).operands[operand].values + at


cdef void dots(
    const void* call, int weight, int32_t first, int32_t rows, int32_t width, const float* x,
    float* out
) noexcept nogil:
    vec.dots(x, 1, view(call, weight, first * width), rows, width, NULL, out, rows)


cdef void mix(
    const void* call, int weight, int32_t rows, int32_t width, const float* factors, float* out
) noexcept nogil:
    cdef pg_tap tap = pg_tap(0, 0)
    cdef pg_product p = pg_product(
        rows=1, depth=rows, tap_count=1, lines=1, width=width, taps=&tap, a=factors, a_row=0,
        a_depth=1, b=view(call, weight, 0), b_depth=width, b_line=0, b_padded=False, out=out,
        out_row=width, out_line=0, out_step=1, bias=NULL, start=PG_RESUME, wide=False
    )
    vec.product(&p)


cdef void sigmoids(const float* x, int32_t count, float* out) noexcept nogil:
    vec.curve(SIGMOID, 0, 0, x, count, out)


cdef void tanhs(const float* x, int32_t count, float* out) noexcept nogil:
    vec.curve(TANH, 0, 0, x, count, out)


cdef pg_step_loops LOOPS = pg_step_loops(view, dots, mix, sigmoids, tanhs)


def _gate_count(sweep):
    return (4 if sweep.lstm else 3) * sweep.hidden


cdef class _Recurrent(Kernel):
    cdef pg_recurrent shape
    cdef Py_ssize_t nbytes

    def _describe(self, name, sweep, scratch, widths, weights=0, **fields):
        """`scratch` counts floats, and `weights` those that each step multiplies by."""
        fields = {"directions": 1, "has_bias": False, "gives": 0} | sweep._asdict() | fields
        self.shape = fields
        self.nbytes = nbytes = 4 * scratch
        self.c_counterpart = BuiltIn(
            "recurrent", name, "pg_recurrent", fields, lambda rows, integer: nbytes,
            products=sweep.steps * weights,
            peepholes=Peepholes(widths, sweep.steps if weights else 1, Blocks(), nbytes)
        )

    def work_bytes(self, rows, integer):
        return self.nbytes


cdef class Gates(_Recurrent):
    """(the input's share of the gates, weight_hh[, bias_hh])"""

    def __init__(self, sweep, has_bias):
        count, hidden = _gate_count(sweep), sweep.hidden
        size, weights = sweep.steps * count, count * hidden
        Kernel.__init__(self, [size, weights] + [count] * has_bias, size, in_place=[0])
        self._describe(
            "pg_gates", sweep, count + 2 * hidden, {0: count, 1: hidden}, weights, has_bias=has_bias
        )

    cdef int run(self, Call* call) noexcept nogil:
        pg_run_gates(&LOOPS, call, &self.shape, <float*>call.work, call.out)
        return OK


cdef class States(_Recurrent):
    """(gates[, those of the reverse direction]): for each step, what it `gives`."""

    def __init__(self, sweep, gives, directions=1):
        count = _gate_count(sweep)
        Kernel.__init__(
            self, [sweep.steps * count] * directions, sweep.steps * directions * sweep.hidden
        )
        self._describe(
            "pg_states", sweep, sweep.hidden, dict.fromkeys(range(directions), count),
            directions=directions, gives=_STATES.index(gives)
        )

    cdef int run(self, Call* call) noexcept nogil:
        pg_run_states(&LOOPS, call, &self.shape, <float*>call.work, call.out)
        return OK


cdef class GatesGrad(_Recurrent):
    """(dy of all directions, gates, earlier memories, weight_hh[, a GRU's bias_hh])"""

    def __init__(self, sweep, directions, has_bias):
        count, hidden = _gate_count(sweep), sweep.hidden
        widths = [directions * hidden, count, hidden]
        sizes = [sweep.steps * width for width in widths] + [count * hidden] + [count] * has_bias
        Kernel.__init__(self, sizes, sweep.steps * count, in_place=[1])
        self._describe(
            "pg_gates_grad", sweep, count + 3 * hidden, dict(enumerate([*widths, hidden])),
            count * hidden, directions=directions, has_bias=has_bias
        )

    cdef int run(self, Call* call) noexcept nogil:
        pg_run_gates_grad(&LOOPS, call, &self.shape, <float*>call.work, call.out)
        return OK


cdef class ResetGrad(Kernel):
    """(a GRU's result of `GatesGrad`, its reset gates): the gradient of weight_hh's product."""

    cdef int hidden

    def __init__(self, sweep):
        size = sweep.steps * sweep.hidden
        super().__init__(
            [3 * size, size], 3 * size, blocks=Blocks(sweep.steps, (0, 1)), in_place=[0]
        )
        self.hidden = sweep.hidden
        self.c_counterpart = BuiltIn("recurrent", "pg_reset_grad", "pg_recurrent", sweep._asdict())

    cdef int run(self, Call* call) noexcept nogil:
        pg_run_reset_grad(
            call.operands[0].values, call.operands[1].values, call.rows, self.hidden, call.out
        )
        return OK
