"""The states of learners from one factory model, as their parts see them in a merge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.learning.snapshot import Snapshot

Floats = NDArray[np.float64]


class Fleet(NamedTuple):
    members: Sequence[Snapshot]
    #: What they all started from. None stands for the factory's state.
    start: Snapshot | None
    #: What the names of tensors are preceded by.
    prefix: str = ""

    @property
    def learned(self) -> Floats:
        """The samples of each member since the start."""
        before = self.start.samples if self.start else 0
        return np.array([member.samples - before for member in self.members], np.float64)

    @property
    def busiest(self) -> Snapshot:
        return self.members[int(self.learned.argmax())]

    def values(self, name: str) -> Floats:
        """The tensor's, with a first axis for the members."""
        tensors = [member.tensors[self.prefix + name].numpy() for member in self.members]
        return np.array(tensors, np.float64)

    def at_start(self, name: str, factory: Floats | float = 0.0) -> Floats:
        if self.start is None:
            return np.zeros(self.members[0].tensors[self.prefix + name].shape) + factory
        return self.start.tensors[self.prefix + name].numpy().astype(np.float64)
