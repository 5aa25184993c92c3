from typing import TypeAlias

from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel

_Layout: TypeAlias = tuple[int, int, int, int]

@disjoint_base
class _Norm(Kernel): ...

@disjoint_base
class NormStats(_Norm):
    def __init__(self, layout: _Layout, eps: float) -> None: ...

class NormForward(_Norm):
    def __init__(self, layout: _Layout, has_weight: bool, has_bias: bool) -> None: ...

class Normalize(_Norm):
    def __init__(self, layout: _Layout) -> None: ...

class BlockSums(_Norm):
    def __init__(self, layout: _Layout) -> None: ...

class Recentre(_Norm):
    def __init__(self, layout: _Layout, has_sums: bool, pooled: bool) -> None: ...

class NormWeightGrad(_Norm):
    def __init__(self, layout: _Layout, normalized: bool = False) -> None: ...

class NormInputGrad(_Norm):
    def __init__(self, layout: _Layout, has_weight: bool, normalized: bool = False) -> None: ...
