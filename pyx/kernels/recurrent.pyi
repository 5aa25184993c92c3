from typing import NamedTuple

from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel

class Sweep(NamedTuple):
    steps: int
    hidden: int
    lstm: bool
    reverse: bool
    clip: float

@disjoint_base
class _Recurrent(Kernel): ...

class Gates(_Recurrent):
    def __init__(self, sweep: Sweep, has_bias: bool) -> None: ...

class States(_Recurrent):
    def __init__(self, sweep: Sweep, gives: str, directions: int = 1) -> None: ...

class GatesGrad(_Recurrent):
    def __init__(self, sweep: Sweep, directions: int, has_bias: bool) -> None: ...

@disjoint_base
class ResetGrad(Kernel):
    def __init__(self, sweep: Sweep) -> None: ...
