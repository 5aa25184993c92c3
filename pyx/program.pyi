from collections.abc import Iterable
from typing import Self

from typing_extensions import disjoint_base

from packgrad.core.schedule import Step

@disjoint_base
class Program:
    @property
    def steps(self) -> tuple[Step, ...]: ...
    def __new__(cls, steps: Iterable[Step]) -> Self: ...
    def run(self, seed: int = 0, tick: int = 0) -> None: ...
