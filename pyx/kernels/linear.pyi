from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel

@disjoint_base
class _Linear(Kernel): ...

@disjoint_base
class LinearForward(_Linear):
    def __init__(self, vectors: int, inputs: int, outputs: int, has_bias: bool) -> None: ...

class LinearInputGrad(_Linear):
    def __init__(self, vectors: int, inputs: int, outputs: int) -> None: ...

class LinearWeightGrad(_Linear):
    def __init__(self, vectors: int, inputs: int, outputs: int) -> None: ...

@disjoint_base
class ChannelSums(Kernel):
    def __init__(self, outer: int, channels: int, inner: int) -> None: ...
