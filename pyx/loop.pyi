from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from packgrad.core.guard import GuardRule
from packgrad.core.program import Program
from packgrad.core.tensor import Tensor

def first_non_finite(rows: NDArray[np.float32]) -> int: ...
def draw(seed: int, counter: int, noise: int, count: int) -> int: ...
def first_outside(labels: NDArray[np.int64], classes: int) -> int: ...

@disjoint_base
class Counters:
    seed: int
    samples: int
    steps: int
    pending: int
    due: int
    loss: float
    weight: float
    guard: dict[str, float]
    def drop_batch(self) -> None: ...
    def set_trust_aside(self, aside: bool) -> None: ...

@disjoint_base
class Backup:
    @property
    def tensors(self) -> tuple[Tensor, ...]: ...
    def __new__(cls, tensors: Sequence[Tensor]) -> Self: ...
    def put_back(self) -> None: ...
    def forget(self) -> None: ...

@disjoint_base
class Loop:
    def __new__(
        cls,
        passes: Program,
        update: Program,
        counters: Counters,
        x: NDArray[np.float32],
        targets: NDArray[np.float32] | None,
        outputs: NDArray[np.float32] | None,
        losses: NDArray[np.float32] | None,
        mean_size: int,
        rule: GuardRule,
        clipping: tuple[Program, NDArray[np.float32]] | None,
        backup: Backup,
        weighting: Sequence[NDArray[np.float32] | None],
    ) -> Self: ...
    def feed(
        self,
        piece: Sequence[Any],
        start: int,
        batch_size: int = 0,
        lr: float = 0,
        outputs: NDArray[np.float32] | None = None,
    ) -> int: ...
    def step(self, lr: float) -> None: ...
