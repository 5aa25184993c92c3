"""The optimizers' kernels. g is a batch's summed gradient, whose scale carries the mean factor."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint64_t

from packgrad.core.kernel cimport OK, Call, ElementwiseKernel
from packgrad.core.rules cimport pg_adam, pg_adam_at, pg_sgd
from packgrad.core.simd cimport vec

from packgrad.core.counterparts import BuiltIn

ctypedef void (*SgdPrimitive)(
    const float*, const float*, const float*, ptrdiff_t, const pg_sgd*, float*
) noexcept nogil


cdef class _Sgd(ElementwiseKernel):
    """(g[, v][, p]). There is a v if there is momentum. Without p, the parameter counts as 0."""

    cdef float momentum, weight_decay
    cdef bint has_v, has_p

    def __init__(self, momentum, weight_decay, has_p, descends):
        self.momentum, self.weight_decay = momentum, weight_decay
        self.has_v, self.has_p = momentum != 0, has_p
        super().__init__(1 + self.has_v + self.has_p)
        rule = {"momentum": self.momentum, "weight_decay": self.weight_decay}
        rule.update(has_velocity=self.has_v, descends=descends)
        self.c_counterpart = BuiltIn("updates", "pg_sgd_update", "pg_sgd_settings", rule)

    cdef inline int apply(self, SgdPrimitive primitive, Call* call) noexcept nogil:
        cdef pg_sgd rule = pg_sgd(
            call.operands[0].scale, self.weight_decay, self.momentum, call.clock.lr
        )
        primitive(
            call.operands[0].values, call.operands[1].values if self.has_v else NULL,
            call.operands[1 + self.has_v].values if self.has_p else NULL, call.rows, &rule, call.out
        )
        return OK


cdef class SgdVelocity(_Sgd):
    """The new velocity."""

    def __init__(self, momentum, weight_decay, has_p):
        super().__init__(momentum, weight_decay, has_p, descends=False)

    cdef int run(self, Call* call) noexcept nogil:
        return self.apply(vec.sgd_velocity, call)


cdef class SgdWeights(_Sgd):
    """The new parameter, from the velocity before the step."""

    def __init__(self, momentum, weight_decay, has_p):
        super().__init__(momentum, weight_decay, has_p, descends=True)

    cdef int run(self, Call* call) noexcept nogil:
        return self.apply(vec.sgd_weights, call)


cdef class Descend(ElementwiseKernel):
    """(p, v): the new parameter, from the velocity after the step."""

    def __init__(self):
        super().__init__(2)
        self.c_counterpart = BuiltIn("updates", "pg_descend")

    cdef int run(self, Call* call) noexcept nogil:
        vec.descend(
            call.operands[0].values, call.operands[1].values, call.rows, call.clock.lr, call.out
        )
        return OK


cdef class _Adam(ElementwiseKernel):
    cdef double beta1, beta2, eps, weight_decay
    cdef bint packed
    cdef uint64_t first_step

    def __init__(self, operands, settings, name):
        super().__init__(operands)
        self.beta1, self.beta2, self.eps, self.weight_decay, self.packed, self.first_step = settings
        rule = {"beta1": self.beta1, "beta2": self.beta2, "eps": self.eps, "packed": self.packed}
        rule.update(weight_decay=self.weight_decay, first_step=self.first_step)
        self.c_counterpart = BuiltIn("updates", name, "pg_adam_settings", rule)

    cdef inline pg_adam rule(self, const Call* call) noexcept nogil:
        return pg_adam_at(
            call.tick - self.first_step + 1, call.clock.lr, self.beta1, self.beta2, self.eps,
            self.weight_decay, self.packed, call.operands[0].scale
        )


cdef class AdamFirstMoment(_Adam):
    """(g, m)"""

    def __init__(self, settings):
        super().__init__(2, settings, "pg_adam_first_moment")

    cdef int run(self, Call* call) noexcept nogil:
        cdef pg_adam rule = self.rule(call)
        vec.adam_first(call.operands[0].values, call.operands[1].values, call.rows, &rule, call.out)
        return OK


cdef class AdamSecondMoment(_Adam):
    """(g, v)"""

    def __init__(self, settings):
        super().__init__(2, settings, "pg_adam_second_moment")

    cdef int run(self, Call* call) noexcept nogil:
        cdef pg_adam rule = self.rule(call)
        vec.adam_second(
            call.operands[0].values, call.operands[1].values, call.rows, &rule, call.out
        )
        return OK


cdef class AdamWeights(_Adam):
    """(g, p, m, v): the new parameter, from the moments before the step."""

    def __init__(self, settings):
        super().__init__(4, settings, "pg_adam_weights")

    cdef int run(self, Call* call) noexcept nogil:
        cdef pg_adam rule = self.rule(call)
        vec.adam_weights(
            call.operands[1].values, call.operands[0].values, call.operands[2].values,
            call.operands[3].values, call.rows, &rule, call.out
        )
        return OK
