"""A fixed gain and shift for each channel, and how the weights before it can take it in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Kernel, Tensor
from packgrad.core.tensor import location_of
from packgrad.graph.slots import Stored, Wire

Floats = NDArray[np.float64]


class Rows(NamedTuple):
    """Row i of the weight, and of the bias if there is one, make channel i of `y`."""

    y: Wire
    parameters: tuple[Stored, ...]
    #: The same computation on (x, weight, bias).
    with_bias: Kernel
    frozen: bool


class Fold(NamedTuple):
    """`y` is `rows.y` times a gain plus a shift, which `affine` finds from `parameters`."""

    rows: Rows
    y: Wire
    parameters: tuple[Stored, ...]
    affine: Callable[..., tuple[Floats, Floats]]
    frozen: bool

    @property
    def sources(self) -> tuple[Stored, ...]:
        return (*self.rows.parameters, *self.parameters)

    def values(self, tensors: Mapping[str, Tensor]) -> tuple[NDArray[np.float32], ...]:
        """The weight and the bias that give `y` at once."""

        def decoded(slots: Sequence[Stored]) -> list[Floats]:
            return [tensors[slot.name].numpy().astype(np.float64) for slot in slots]

        weight, *bias = decoded(self.rows.parameters)
        with np.errstate(all="ignore"):  # What is not finite is reported where it is used.
            gain, shift = self.affine(*decoded(self.parameters))
            folded = (weight.T * gain).T, sum(bias) * gain + shift
            return tuple(np.ascontiguousarray(part, np.float32) for part in folded)


class Folded(NamedTuple):
    """The slots of a plan that hold a fold's values. No checkpoint or blob has them."""

    fold: Fold
    weight: Stored
    bias: Stored

    @property
    def slots(self) -> tuple[Stored, Stored]:
        return self.weight, self.bias


class FoldedTensors:
    """The tensors of folded slots, which `refresh` keeps true to the tensors that they come from.

    Those can be written in place, which leaves no trace, so it compares them with copies.
    """

    def __init__(self, folded: Sequence[Folded], sources: Mapping[str, Tensor]) -> None:
        self._folded, self._sources = folded, sources
        self.tensors = {s.name: Tensor.zeros(s.shape, s.format) for f in folded for s in f.slots}
        self._watched = [location_of(sources[s.name]).data.data for s in watched_slots(folded)]
        self._copies: list[bytearray] = []
        self.refresh()

    def refresh(self) -> None:
        if self._copies == self._watched:
            return
        for folded in self._folded:
            for slot, values in zip(folded.slots, folded.fold.values(self._sources), strict=True):
                location_of(self.tensors[slot.name]).data[:] = values.reshape(-1).view(np.uint8)
        self._copies = [bytearray(content) for content in self._watched]


def watched_slots(folded: Sequence[Folded]) -> Iterator[Stored]:
    return (slot for each in folded for slot in each.fold.sources)
