from collections.abc import Sequence
from typing import Any

from typing_extensions import disjoint_base

from packgrad.core.kernel import Kernel

@disjoint_base
class VectorMove(Kernel):
    def vectorize(self, legs: Sequence[Any], offset: int) -> None: ...
