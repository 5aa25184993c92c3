from typing_extensions import disjoint_base

from packgrad.core.kernel import ElementwiseKernel

@disjoint_base
class Curve(ElementwiseKernel):
    def __init__(self, name: str) -> None: ...

@disjoint_base
class CurveGrad(ElementwiseKernel):
    def __init__(self, name: str) -> None: ...
