from typing_extensions import disjoint_base

from packgrad.core.kernel import ElementwiseKernel, Kernel

@disjoint_base
class Softmax(Kernel):
    def __init__(self, rows: int, length: int) -> None: ...

@disjoint_base
class SoftmaxGrad(Kernel):
    def __init__(self, rows: int, length: int) -> None: ...

class CrossEntropy(Kernel):
    def __init__(self, classes: int, has_probabilities: bool) -> None: ...

class CrossEntropyGrad(Kernel):
    def __init__(self, classes: int) -> None: ...

class SquaredError(Kernel):
    def __init__(self, size: int) -> None: ...

class Difference(ElementwiseKernel):
    def __init__(self, factor: float) -> None: ...
