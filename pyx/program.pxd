from packgrad.core.funnel cimport BoundOp
from packgrad.core.kernel cimport Clock


cdef class Program:
    cdef readonly tuple steps
    cdef list contexts, hosted
    cdef BoundOp* ops
    cdef Py_ssize_t count, failed_op

    cdef int execute(self, const Clock* clock) noexcept nogil
    cdef object failure(self, int status, str where)


cdef char* address(object array, Py_ssize_t nbytes) except? NULL
