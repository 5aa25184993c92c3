"""What an op reads or writes."""

from typing import Protocol

from packgrad.core.checks import Shape
from packgrad.core.formats import Format


class Slot(Protocol):
    """What an op reads or writes. Its shape is that of one sample."""

    @property
    def shape(self) -> Shape: ...
    @property
    def size(self) -> int: ...
    @property
    def format(self) -> Format: ...
    @property
    def per_sample(self) -> bool:
        """Whether each sample of a micro-batch has its own."""

    @property
    def opaque(self) -> bool:
        """Whether kernels get its memory as it is, in any arithmetic."""
