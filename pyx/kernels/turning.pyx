"""The workstation's vector code for the copy of moves.py that turns channels last to first."""

from packgrad.core.kernel cimport OK, Call, Kernel
from packgrad.core.simd cimport vec


cdef class VectorMove(Kernel):
    """(x). Any movement but a plain transposition is left to the portable C."""

    cdef Py_ssize_t length, planes

    def vectorize(self, legs, offset):
        if len(legs) == 2 and offset == 0 and all(leg.is_full for leg in legs):
            inner, outer = legs
            if (inner.stride, outer.stride) == (outer.size, 1):
                self.length, self.planes = inner.size, outer.size

    cdef int run(self, Call* call) noexcept nogil:
        if not self.planes:
            return Kernel.run(self, call)
        cdef Py_ssize_t plane = call.first // self.length, start = call.first % self.length
        cdef Py_ssize_t count, done = 0
        cdef const float* x
        while done < call.rows:
            count = min(self.length - start, call.rows - done)
            x = call.operands[0].values + start * self.planes + plane
            vec.copy_lines(x, 1, 0, count, self.planes, call.out + done, 0)
            plane, start, done = plane + 1, 0, done + count
        return OK
