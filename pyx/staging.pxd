from packgrad.core.funnel cimport BoundOp


cdef bint stage(BoundOp* op, Py_ssize_t sample, Py_ssize_t samples) noexcept nogil
