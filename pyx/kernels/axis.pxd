# geometry.Axis, for kernels. `axis._asdict()` converts to it.

ctypedef struct Axis:
    Py_ssize_t size, out, kernel, stride, dilation, pad


cdef inline Py_ssize_t span_of(const Axis* axis) noexcept nogil:
    return axis.dilation * (axis.kernel - 1) + 1


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """ceil(a / b), or 0 if `a` is negative."""
    if a <= 0:
        return 0
    return a if b < 2 else (a + b - 1) // b
