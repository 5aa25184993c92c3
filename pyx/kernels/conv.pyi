from collections.abc import Sequence

from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel
from packgrad.core.kernels.geometry import Axis

@disjoint_base
class _Convolution(Kernel):
    def __init__(
        self, inputs: int, outputs: int, groups: int, axes: Sequence[Axis], has_bias: bool = False
    ) -> None: ...

class ConvForward(_Convolution): ...
class ConvInputGrad(_Convolution): ...
class ConvTransposed(ConvInputGrad): ...

@disjoint_base
class ConvWeightGrad(_Convolution): ...
