from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel

@disjoint_base
class _BatchNorm(Kernel): ...

class RunningStats(_BatchNorm):
    def __init__(self, channels: int, length: int, eps: float) -> None: ...

class BatchStats(_BatchNorm):
    def __init__(self, channels: int, length: int, eps: float) -> None: ...

@disjoint_base
class RunningUpdate(_BatchNorm):
    def __init__(
        self, channels: int, length: int, eps: float, momentum: float, of_variance: bool
    ) -> None: ...

@disjoint_base
class RunningInputGrad(_BatchNorm):
    def __init__(self, channels: int, length: int, has_weight: bool) -> None: ...

@disjoint_base
class BatchInputGrad(_BatchNorm):
    def __init__(
        self, channels: int, length: int, has_weight: bool, normalized: bool = False
    ) -> None: ...
