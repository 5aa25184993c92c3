from typing_extensions import disjoint_base

from packgrad.core.kernel import ElementwiseKernel

CURVES: tuple[str, ...]

@disjoint_base
class Formula(ElementwiseKernel):
    def __init__(self, count: int, function: str, name: str, a: float, b: float) -> None: ...

class Curve(Formula):
    def __init__(self, name: str, a: float = 0.0, b: float = 0.0) -> None: ...

class CurveGrad(Formula):
    def __init__(self, name: str, a: float = 0.0, b: float = 0.0) -> None: ...
