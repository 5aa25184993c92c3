"""Runs a kernel's portable C on the workstation. hosted.h lists the functions."""

from packgrad.core.kernel cimport Call, Kernel

from collections import defaultdict

import numpy as np

from packgrad.core.counterparts import BuiltIn


cdef extern from "hosted.h" nogil:
    ctypedef struct pg_clock:
        unsigned long long seed, tick
        float lr, mean_factor
        int samples

    ctypedef struct pg_operand:
        const float* values
        int size
        float scale
        const float* scales

    ctypedef struct pg_call:
        pg_operand* operands
        float* out
        void* work
        const pg_clock* clock
        int operand_count, out_size, first, rows, add, integer, gives_codes
        float scale
        unsigned stream

    ctypedef int (*pg_hosted)(pg_call*, const void*) noexcept nogil
    pg_hosted pg_find_hosted(const char* name)

# setup.py writes it from the headers: the functions' structs, and their union `Parameters`.
include "hosted_parameters.pxi"


cdef class Hosted(Kernel):
    """The counterpart of one op's kernel, which takes one sample at a time."""

    cdef pg_hosted function
    cdef Parameters parameters
    cdef list tables
    cdef pg_call call
    cdef pg_clock clock

    cdef int run(self, Call* call) noexcept nogil:
        cdef pg_call* c = &self.call
        cdef int index, status
        for index in range(c.operand_count):
            c.operands[index].values = call.operands[index].values
            c.operands[index].scale = call.operands[index].scale
            c.operands[index].scales = call.operands[index].scales
        self.clock = pg_clock(
            call.clock.seed, call.tick, call.clock.lr, call.clock.mean_factor, call.clock.samples
        )
        c.out, c.first, c.rows, c.add = call.out, call.first, call.rows, call.add
        c.integer, c.work, c.stream = call.integer, call.work, call.stream
        c.gives_codes, c.scale = call.gives_codes, call.scale
        status = self.function(c, &self.parameters)
        call.gives_codes, call.scale = c.gives_codes, c.scale
        return status


cdef object for_c(value, list tables):
    """As in C, a field that is not named is 0. A table becomes bytes, which `tables` keeps."""
    if isinstance(value, np.ndarray):
        tables.append(value.tobytes())
        return tables[-1]
    if not isinstance(value, dict):
        return value
    return defaultdict(int, {name: for_c(field, tables) for name, field in value.items()})


def host(op):
    """A kernel that runs the op's portable C, or None if hosted.h does not list it."""
    function = op.kernel.c_counterpart if op.kernel else None
    cdef Hosted hosted = Hosted.__new__(Hosted)
    if isinstance(function, BuiltIn):
        name = function.name.encode()
        hosted.function = pg_find_hosted(name)
    if hosted.function == NULL:
        return None
    if function.struct:
        hosted.tables = []
        member = {function.struct: for_c(function.parameters, hosted.tables)}
        hosted.parameters = member
    hosted.call.clock = &hosted.clock
    hosted.call.operand_count, hosted.call.out_size = len(op.operands), op.target.size
    for index, slot in enumerate(op.operands):
        hosted.call.operands[<int>index].size = slot.size
    return hosted
