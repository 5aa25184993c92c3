from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel

@disjoint_base
class NumpyKernel(Kernel):
    @property
    def function(self) -> Callable[..., object]: ...
    def __init__(self, function: Callable[..., object]) -> None: ...
    def __call__(self, *operands: NDArray[Any], out: NDArray[Any]) -> object: ...

def numpy_kernel(function: Callable[..., object]) -> NumpyKernel: ...
