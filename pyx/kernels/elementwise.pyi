from typing_extensions import disjoint_base

from packgrad.core.kernel import ElementwiseKernel, Kernel

def words_for(bits: int) -> int: ...

class Identity(ElementwiseKernel):
    def __init__(self) -> None: ...

identity: Identity

class Add(ElementwiseKernel):
    def __init__(self) -> None: ...

@disjoint_base
class Rectify(ElementwiseKernel):
    def __init__(self, slope: float = 0.0, ceiling: float = ...) -> None: ...

@disjoint_base
class MarkBetween(Kernel):
    def __init__(self, size: int, ceiling: float = ...) -> None: ...

@disjoint_base
class PassMarked(Kernel):
    def __init__(self, size: int, slope: float = 0.0) -> None: ...

@disjoint_base
class Drop(ElementwiseKernel):
    def __init__(self, p: float, draw: int = 0, length: int = 1) -> None: ...

@disjoint_base
class Standardize(Kernel):
    def __init__(self, shape: tuple[int, ...], scaled: tuple[int, ...]) -> None: ...

class Unstandardize(Kernel):
    def __init__(self, shape: tuple[int, ...], scaled: tuple[int, ...]) -> None: ...
