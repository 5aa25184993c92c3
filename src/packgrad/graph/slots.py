"""What ops read and write, described before any memory exists."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from packgrad.core.checks import Shape
from packgrad.core.formats import FLOAT32, Format


@dataclass(eq=False)
class Slot:
    #: Such as "3.fwd" or "0.weight.grad". It also seeds the slot's rounding noise.
    name: str
    shape: Shape
    format: Format = FLOAT32
    #: The path of the layer that it is accounted to.
    layer: str = ""
    per_sample: bool = False
    opaque: bool = False
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)
        if self.format.group is None:
            self.format = self.format.for_shape(self.shape)


@dataclass(eq=False)
class Stored(Slot):
    """A tensor that outlasts a step, and is found by its name when the plan is bound."""

    #: Where `memory` counts it: "weights", "grads", "optimizer", or under the name of a part.
    role: str = "weights"
    lr_factor: float = 1.0
    #: Whether a part's calls change it, where no op of the graph does.
    changes: bool = False

    @property
    def nbytes(self) -> int:
        return self.format.nbytes(self.size)


@dataclass(eq=False)
class Wire(Slot):
    """A tensor in the arena. Each sample's part holds its data, then scales, then zero points."""

    per_sample: bool = True
    #: Whether a trainable parameter lies before it.
    needs_grad: bool = False
    written: bool = False
    #: Whether its values were cut off at the ends of a fixed grid.
    clamped: bool = False
    #: The wire whose memory it is, if it is only a view.
    base: Wire | None = None

    @property
    def owner(self) -> Wire:
        return self.base or self

    @property
    def scale_offset(self) -> int:
        return -(-self.format.data_bytes(self.size) // 4) * 4

    @property
    def zero_point_offset(self) -> int:
        return self.scale_offset + 4 * self.format.groups(self.size)

    @property
    def sample_bytes(self) -> int:
        grids = self.format.nbytes(self.size) - self.format.data_bytes(self.size)
        return self.scale_offset + grids


def wires_among(slots: Iterable[object]) -> list[Wire]:
    """The wires that own the memory of these slots."""
    return [slot.owner for slot in slots if isinstance(slot, Wire)]


def noise_of(name: str) -> int:
    """Which noise a tensor gets. It depends on the name alone, so not on what else is frozen."""
    return zlib.crc32(name.encode())
