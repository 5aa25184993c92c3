"""A tape bound to memory, which runs without the GIL and allocates nothing."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint8_t, uint64_t

from packgrad.core.funnel cimport PG_CLEAR, PG_DIRECT, Source, Stored, pg_form, run_op
from packgrad.core.guard_rules cimport pg_step
from packgrad.core.kernel cimport MAX_OPERANDS, NON_FINITE, OK
from packgrad.core.rules cimport pg_tensor

from packgrad.core.errors import ArgumentError, NonFiniteError, PluginError
from packgrad.core.hosted import host
from packgrad.core.lowering import form_of, operand_rows, orders_for


cdef char* address(object array, Py_ssize_t nbytes) except? NULL:
    """The start of a contiguous array of at least `nbytes`. The caller keeps the array alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef char* start = <char*>view.buf
    cdef Py_ssize_t length = view.len
    PyBuffer_Release(&view)
    if length < nbytes:
        raise ArgumentError(f"expected a buffer of {nbytes} bytes, but it has {length}")
    return start


cdef Stored bind_slot(slot, location) except *:
    cdef pg_form form = form_of(slot)
    cdef pg_tensor t = pg_tensor(
        NULL, NULL, NULL, form.size, form.group, form.bits, form.stored_bits
    )
    cdef Py_ssize_t grid_bytes = 4 * slot.format.groups(slot.size)
    t.data = <uint8_t*>address(location.data, slot.format.data_bytes(slot.size))
    if form.has_scale:
        t.scale = <float*>address(location.scale, grid_bytes)
    if form.has_zero:
        t.zero = <int32_t*>address(location.zero_point, grid_bytes)
    return Stored(t, form.grouped, location.stride)


cdef char* scratch_of(step, key) except? NULL:
    return address(step.scratch[key], step.schedule.scratch[key]) if key in step.scratch else NULL


cdef int bind(BoundOp* bound, step) except -1:
    cdef Source* source
    op, schedule = step.op, step.schedule
    if len(op.operands) > MAX_OPERANDS:
        raise ArgumentError(f"kernel {op.kernel.name} has more than {<int>MAX_OPERANDS} operands")
    bound.orders = orders_for(op, schedule)
    bound.target = bind_slot(op.target, step.target)
    if bound.orders.route == PG_CLEAR:
        return 0

    bound.kernel = <PyObject*>op.kernel
    for index, row in enumerate(operand_rows(op, schedule)):
        source = &bound.sources[<int>index]
        source.stored = bind_slot(op.operands[index], step.operands[index])
        source.row = row
        source.staged = <float*>scratch_of(step, index)
        bound.call.operands[<int>index].stride = source.stored.stride // 4
        bound.call.operands[<int>index].scale = 1
        if source.staged == NULL:
            bound.call.operands[<int>index].scales = source.stored.tensor.scale
        bound.over_samples |= op.operands[index].per_sample

    bound.raw = <float*>scratch_of(step, "raw")
    bound.part = <float*>scratch_of(step, "part")
    bound.batched = schedule.batched
    bound.plain = (
        bound.orders.route == PG_DIRECT and not (op.integer or schedule.is_cut)
        and not bound.orders.summed and schedule.scratch.keys() <= {"work"}
    )
    bound.call.stream = bound.orders.layer_noise
    bound.call.integer = bound.orders.wants_codes
    bound.call.out_stride = op.target.size if op.target.per_sample else 0
    bound.call.work = scratch_of(step, "work")
    return 0


cdef class Program:
    """Steps that run in order. It holds their memory, and serves one thread at a time."""

    def __cinit__(self, steps):
        self.steps = tuple(steps)
        self.contexts, self.hosted = [], []
        self.ops = <BoundOp*>PyMem_Calloc(len(self.steps) + 1, sizeof(BoundOp))
        if self.ops == NULL:
            raise MemoryError
        for step in self.steps:
            bind(&self.ops[self.count], step)
            # A NumPy kernel finds its arrays in the step, and leaves its exception in the list.
            context = (step, [])
            self.contexts.append(context)
            self.ops[self.count].call.context = <void*>context
            if (hosted := host(step.op)) is not None:
                self.hosted.append(hosted)
                self.ops[self.count].call.hosted = <void*>hosted
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.ops)

    def run(self, uint64_t seed=0, uint64_t tick=0):
        """Runs once, for one sample."""
        cdef Clock clock = Clock(seed, tick, 1, 0, 1)
        cdef int status
        with nogil:
            status = self.execute(&clock)
        if status != OK:
            raise self.failure(status, "")

    cdef int execute(self, const Clock* clock) noexcept nogil:
        return self.execute_part(clock, 0, self.count, NULL)

    cdef int execute_part(
        self, const Clock* clock, Py_ssize_t first, Py_ssize_t end, pg_step* step
    ) noexcept nogil:
        cdef Py_ssize_t index
        cdef int status
        cdef Clock own = clock[0]
        cdef float factor
        for index in range(first, end):
            self.ops[index].step = step
            factor = self.ops[index].orders.lr_factor
            own.lr = <float>clock.lr * factor if factor else clock.lr
            status = run_op(&self.ops[index], &own)
            if status != OK:
                self.failed_op = index
                return status
        return OK

    cdef object failure(self, int status, str where):
        """The exception for a status that `execute` has just returned."""
        step, raised = self.contexts[self.failed_op]
        owner = f"{step.op.owner}: " if step.op.owner else ""
        if status == NON_FINITE:
            return NonFiniteError(
                f"{owner}kernel {step.op.kernel.name} met or gave a NaN or an infinity{where}"
            )
        cause = raised.pop() if raised else None
        if cause is not None and not isinstance(cause, Exception):
            return cause  # Ctrl-C, or an exit
        what = "failed" if cause is None else f"raised {type(cause).__name__}: {cause}"
        error = PluginError(f"{owner}kernel {step.op.kernel.name} {what}")
        error.__cause__ = cause
        return error
