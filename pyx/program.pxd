from packgrad.core.funnel cimport BoundOp
from packgrad.core.guard_rules cimport pg_step
from packgrad.core.kernel cimport Clock


cdef class Program:
    cdef readonly tuple steps
    cdef list contexts, hosted
    cdef BoundOp* ops
    cdef Py_ssize_t count, failed_op

    cdef int execute(self, const Clock* clock) noexcept nogil
    cdef int execute_part(
        self, const Clock* clock, Py_ssize_t first, Py_ssize_t end, pg_step* step
    ) noexcept nogil
    cdef object failure(self, int status, str where)


cdef char* address(object array, Py_ssize_t nbytes) except? NULL
