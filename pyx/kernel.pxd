# The contract between the funnel and a kernel. Plugins compile against this file.

from libc.stdint cimport uint32_t, uint64_t


cdef enum:
    # Goes up with every change to the structs below, or to Kernel's fields and cdef methods.
    ABI = 2
    MAX_OPERANDS = 8

# What `Kernel.run` returns.
cdef enum:
    OK = 0
    NON_FINITE = 1
    FAILED = 2

# Where training stands.
ctypedef struct Clock:
    uint64_t seed
    uint64_t tick       # samples before this micro-batch; in an update, steps before this one
    Py_ssize_t samples  # in this micro-batch
    double lr           # in an update
    float mean_factor   # in an update

ctypedef struct Operand:
    # Plain floats. For an `integer` kernel in integer arithmetic they are codes, held exactly.
    # An operand that is cut starts at row `first`.
    const float* values
    Py_ssize_t stride   # floats from one sample to the next; 0 if all samples share it
    float scale         # what a value is worth; 1 unless they are codes
    int bits            # no code is wider
    const float* scales  # of a parameter that is taken as it is `stored`

ctypedef struct Call:
    Operand operands[MAX_OPERANDS]
    float* out              # starts at row `first`, unless the kernel asked for the whole result
    Py_ssize_t out_stride   # floats from one sample to the next; 0 if all samples share it
    Py_ssize_t first, rows  # the block to compute
    Py_ssize_t samples      # 1 unless the kernel is `batched`
    bint add                # add to `out`; only for a kernel that `adds`
    bint integer            # the operands are codes
    void* work              # `work_bytes` of scratch, kept between the blocks of one sample

    # Given codes, the kernel may change these two. It starts as giving codes at operand 0's scale.
    bint gives_codes        # `out` holds the nearest floats to integers, each worth `scale`
    float scale

    const Clock* clock
    uint64_t tick           # the clock's, moved on to the first sample of this call
    uint32_t stream         # the same in a layer's forward and backward, for repeatable noise
    void* context           # the funnel's own
    void* hosted            # likewise: what `Kernel.run` runs, if it is not overridden


cdef class Kernel:
    cdef readonly str name
    cdef readonly bint integer, direct, batched, adds
    cdef readonly tuple in_place, stored
    cdef public object c_counterpart
    cdef tuple _operands
    cdef object _result, _blocks
    cdef object __weakref__

    cdef int run(self, Call* call) noexcept nogil


cdef class ElementwiseKernel(Kernel):
    pass
