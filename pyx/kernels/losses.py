"""The losses of one sample and their gradients, of portable/kernels/losses.h. All are in float."""

import numpy as np

from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernel import ElementwiseKernel, Kernel


class CrossEntropy(Kernel):
    """(logits, target[, probabilities])"""

    def __init__(self, classes: int, has_probabilities: bool) -> None:
        super().__init__([classes] * (2 + has_probabilities), 1)
        self.c_counterpart = BuiltIn("losses", "pg_cross_entropy")


class CrossEntropyGrad(Kernel):
    """(logits, target). With `shares`, the target need not add up to 1."""

    def __init__(self, classes: int, shares: bool = False) -> None:
        super().__init__([classes, classes], classes, in_place=[0])
        name = "pg_shared_cross_entropy_grad" if shares else "pg_cross_entropy_grad"
        self.c_counterpart = BuiltIn("losses", name)


class SquaredError(Kernel):
    """(y, target): the mean squared error."""

    def __init__(self, size: int) -> None:
        super().__init__([size, size], 1)
        self.c_counterpart = BuiltIn("losses", "pg_squared_error")


class Difference(ElementwiseKernel):
    """(y, target): factor * (y - target)."""

    def __init__(self, factor: float) -> None:
        super().__init__(2)
        scaling = {"factor": float(np.float32(factor))}
        self.c_counterpart = BuiltIn("losses", "pg_difference", "pg_scaling", scaling)


class Huber(Kernel):
    """(y, target)"""

    def __init__(self, size: int) -> None:
        super().__init__([size, size], 1)
        self.c_counterpart = BuiltIn("losses", "pg_huber")


class HuberGrad(ElementwiseKernel):
    """(y, target)"""

    def __init__(self) -> None:
        super().__init__(2)
        self.c_counterpart = BuiltIn("losses", "pg_huber_grad")


def _smoothed(function: str, share: float, weighted: bool) -> BuiltIn:
    smoothing = {"share": float(np.float32(share)), "weighted": weighted}
    return BuiltIn("losses", function, "pg_smoothing", smoothing)


class ClassShares(Kernel):
    """(target[, weights][, taught]): the target once it is smoothed and weighted."""

    def __init__(self, classes: int, smoothing: float, weighted: bool, has_taught: bool) -> None:
        super().__init__([classes] * (1 + weighted + has_taught), classes)
        self.c_counterpart = _smoothed("pg_class_shares", smoothing, weighted)


class SampleWeight(Kernel):
    """(target, weights)"""

    def __init__(self, classes: int) -> None:
        super().__init__([classes, classes], 1)
        self.c_counterpart = BuiltIn("losses", "pg_sample_weight")


class BinaryCrossEntropy(Kernel):
    """(target[, weights], logits)"""

    def __init__(self, size: int, smoothing: float, weighted: bool) -> None:
        super().__init__([size, *[2 * size] * weighted, size], 1)
        self.c_counterpart = _smoothed("pg_binary_cross_entropy", smoothing, weighted)


class BinaryCrossEntropyGrad(Kernel):
    """(target[, weights], logits)"""

    def __init__(self, size: int, smoothing: float, weighted: bool) -> None:
        super().__init__([size, *[2 * size] * weighted, size], size, in_place=[1 + weighted])
        self.c_counterpart = _smoothed("pg_binary_cross_entropy_grad", smoothing, weighted)


class HideUntaught(Kernel):
    """(logits, taught)"""

    def __init__(self, classes: int) -> None:
        super().__init__([classes, classes], classes, in_place=[0])
        self.c_counterpart = BuiltIn("losses", "pg_hide_untaught")
