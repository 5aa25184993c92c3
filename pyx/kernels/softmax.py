"""Softmax, and the losses with their gradients, of portable/kernels/softmax.h. All are in float."""

import numpy as np

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernel import ElementwiseKernel, Kernel


class Softmax(Kernel):
    """(x), along rows of `length`."""

    def __init__(self, rows: int, length: int) -> None:
        size, row = rows * length, {"length": length}
        super().__init__([size], size, blocks=Blocks(rows, (0,)), in_place=[0])
        self.c_counterpart = BuiltIn("softmax", "pg_softmax_forward", "pg_softmax", row)


class SoftmaxGrad(Kernel):
    """(dy, y)"""

    def __init__(self, rows: int, length: int) -> None:
        size, row = rows * length, {"length": length}
        super().__init__([size, size], size, blocks=Blocks(rows, (0, 1)), in_place=[0, 1])
        self.c_counterpart = BuiltIn("softmax", "pg_softmax_grad", "pg_softmax", row)


class CrossEntropy(Kernel):
    """(logits, target[, probabilities]): the loss of one sample."""

    def __init__(self, classes: int, has_probabilities: bool) -> None:
        super().__init__([classes] * (2 + has_probabilities), 1)
        self.c_counterpart = BuiltIn("softmax", "pg_cross_entropy")


class CrossEntropyGrad(Kernel):
    """(logits, target): softmax(logits) - target."""

    def __init__(self, classes: int) -> None:
        super().__init__([classes, classes], classes, in_place=[0])
        self.c_counterpart = BuiltIn("softmax", "pg_cross_entropy_grad")


class SquaredError(Kernel):
    """(y, target): the mean squared error of one sample."""

    def __init__(self, size: int) -> None:
        super().__init__([size, size], 1)
        self.c_counterpart = BuiltIn("softmax", "pg_squared_error")


class Difference(ElementwiseKernel):
    """(y, target): factor * (y - target)."""

    def __init__(self, factor: float) -> None:
        super().__init__(2)
        scaling = {"factor": float(np.float32(factor))}
        self.c_counterpart = BuiltIn("softmax", "pg_difference", "pg_scaling", scaling)
