"""A tape bound to memory, which runs without the GIL and allocates nothing."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint8_t, uint64_t

from packgrad.core.funnel cimport CLEAR, DIRECT, Source, Stored, run_op
from packgrad.core.kernel cimport MAX_OPERANDS, NON_FINITE, OK

from packgrad.core.errors import ArgumentError, NonFiniteError, PluginError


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
    cdef Stored stored
    format = slot.format
    cdef Py_ssize_t grid_bytes = 4 * format.groups(slot.size)
    stored.stride = location.stride
    stored.tensor.size = slot.size
    stored.tensor.group = format.group or slot.size
    stored.tensor.bits = format.bits
    stored.tensor.stored_bits = format.stored_bits
    stored.tensor.data = <uint8_t*>address(location.data, format.data_bytes(slot.size))
    stored.tensor.scale = <float*>address(location.scale, grid_bytes) if grid_bytes else NULL
    stored.tensor.zero = NULL
    if format.has_zero_point:
        stored.tensor.zero = <int32_t*>address(location.zero_point, grid_bytes)
    return stored


cdef char* scratch_of(step, key) except? NULL:
    return address(step.scratch[key], step.schedule.scratch[key]) if key in step.scratch else NULL


cdef int bind(BoundOp* bound, step) except -1:
    cdef Source* source
    op, schedule = step.op, step.schedule
    blocks, format = schedule.blocks, op.target.format
    bound.target = bind_slot(op.target, step.target)
    bound.route = schedule.route
    if bound.route == CLEAR:
        return 0
    if len(op.operands) > MAX_OPERANDS:
        raise ArgumentError(f"kernel {op.kernel.name} has more than {<int>MAX_OPERANDS} operands")

    bound.kernel = <PyObject*>op.kernel
    bound.source_count = len(op.operands)
    for index, (operand, location) in enumerate(zip(op.operands, step.operands, strict=True)):
        source = &bound.sources[<int>index]
        source.stored = bind_slot(operand, location)
        source.row = operand.size // blocks.rows if index in blocks.cut else 0
        source.staged = <float*>scratch_of(step, index)
        source.grouped = operand.format.group is not None
        source.summed = index == op.summed_operand
        bound.call.operands[<int>index].stride = source.stored.stride // 4
        bound.call.operands[<int>index].scale = 1
        bound.over_samples |= operand.per_sample

    bound.rows, bound.block, bound.unit = blocks.rows, schedule.block, schedule.unit
    bound.result_row = 0 if blocks.whole_result else op.target.size // blocks.rows
    bound.raw = <float*>scratch_of(step, "raw")
    bound.part = <float*>scratch_of(step, "part")
    bound.limit = op.limit or 0
    bound.integer = op.integer
    bound.batched = schedule.batched
    bound.accumulates = op.mode != "write"
    bound.keeps_scale = op.mode == "fixed"
    bound.never_zero = op.never_zero
    bound.opaque = op.target.opaque
    bound.takes_codes = op.takes_codes
    bound.keeps_codes = op.keeps_codes
    bound.stochastic = op.rounding == "stochastic" and format.quantized
    bound.skips_zeros = op.skips_zeros
    bound.plain = (
        bound.route == DIRECT and not (op.integer or schedule.is_cut)
        and op.summed_operand is None and schedule.scratch.keys() <= {"work"}
    )
    bound.stages_stochastically = op.staging_rounding == "stochastic"
    bound.staged_bits = op.staged_bits
    bound.stream = op.stream
    bound.call.stream = op.layer_stream
    bound.call.integer = op.integer and op.kernel.integer
    bound.call.out_stride = op.target.size if op.target.per_sample else 0
    bound.call.work = scratch_of(step, "work")
    return 0


cdef class Program:
    """Steps that run in order. It holds their memory, and serves one thread at a time."""

    def __cinit__(self, steps):
        self.steps = tuple(steps)
        self.contexts = []
        self.ops = <BoundOp*>PyMem_Calloc(len(self.steps) + 1, sizeof(BoundOp))
        if self.ops == NULL:
            raise MemoryError
        for step in self.steps:
            bind(&self.ops[self.count], step)
            # A NumPy kernel finds its arrays in the step, and leaves its exception in the list.
            context = (step, [])
            self.contexts.append(context)
            self.ops[self.count].call.context = <void*>context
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
        cdef Py_ssize_t index
        cdef int status
        for index in range(self.count):
            status = run_op(&self.ops[index], clock)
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
