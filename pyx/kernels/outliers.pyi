from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel

@disjoint_base
class _ByChannel(Kernel): ...

@disjoint_base
class FindOutliers(_ByChannel):
    def __init__(self, channels: int, length: int, eps: float, most_samples: int) -> None: ...

class Shrink(_ByChannel):
    def __init__(self, channels: int, length: int) -> None: ...

class ShrinkGrad(_ByChannel):
    def __init__(self, channels: int, length: int) -> None: ...
