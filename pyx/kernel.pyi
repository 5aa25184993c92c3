from collections.abc import Iterable, Sequence
from typing import Self

from typing_extensions import disjoint_base

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn, CFunction
from packgrad.core.slot import Slot

def require_abi(compiled_against: int) -> None: ...

@disjoint_base
class Kernel:
    c_counterpart: CFunction | BuiltIn | None
    @property
    def name(self) -> str: ...
    @property
    def integer(self) -> bool: ...
    @property
    def direct(self) -> bool: ...
    @property
    def batched(self) -> bool: ...
    @property
    def adds(self) -> bool: ...
    @property
    def in_place(self) -> tuple[int, ...]: ...
    @property
    def stored(self) -> tuple[int, ...]: ...
    def __init__(
        self,
        operands: Iterable[int],
        result: int,
        *,
        blocks: Blocks = ...,
        integer: bool = False,
        direct: bool = False,
        batched: bool = False,
        adds: bool = False,
        in_place: Iterable[int] = (),
        stored: Iterable[int] = (),
    ) -> None: ...
    def __deepcopy__(self, memo: object) -> Self: ...
    def blocks_for(self, operands: Sequence[int], result: int) -> Blocks: ...
    def on_grids(self, operands: Sequence[Slot], target: Slot) -> Kernel | None: ...
    def work_bytes(self, rows: int, integer: bool) -> int: ...

class ElementwiseKernel(Kernel):
    def __init__(self, count: int = 1, **declarations: bool) -> None: ...
