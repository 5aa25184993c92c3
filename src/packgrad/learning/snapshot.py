"""All that learning changes, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from packgrad.core import Tensor
from packgrad.core.checks import real_number, seed_number, whole_number
from packgrad.core.errors import ShapeError
from packgrad.core.guard import GUARD_STATE


@dataclass(frozen=True)
class Snapshot:
    """What a learner's `snapshot` gives and its `restore` takes."""

    #: Weights, gradients and optimizer state, under the names of their slots.
    tensors: Mapping[str, Tensor]
    #: For each parameter that trains, the steps taken before it began to.
    first_steps: Mapping[str, int]
    epoch: int
    steps: int
    #: The samples in all whole steps, and those whose gradients wait for a step.
    samples: int
    pending: int
    #: Those of the learner's parts, by name.
    entries: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: What the guard remembers of recent losses and gradients.
    guard: Mapping[str, float] = field(default_factory=lambda: dict.fromkeys(GUARD_STATE, 0.0))

    def __post_init__(self) -> None:
        whole_number("epoch", self.epoch, least=0)
        whole_number("pending", self.pending, least=0)
        seed_number(self.steps, "steps")
        seed_number(self.samples, "samples")
        for name in GUARD_STATE:
            real_number(f"the guard's {name}", self.guard.get(name), least=-3e38)
        for key, step in self.first_steps.items():
            whole_number(f"the first step of {key}", step, 0, self.steps)

    def check_fits(self, own: Snapshot) -> None:
        """Raises `ShapeError` unless it can take the place of `own`."""
        expected, given = _described(own), _described(self)
        for name in expected | given:
            if expected.get(name) != given.get(name):
                raise ShapeError(
                    f"the state does not fit this trainer: {name} should be "
                    f"{expected.get(name, 'absent')}, but is {given.get(name, 'absent')}"
                )


def _described(snapshot: Snapshot) -> dict[str, str]:
    shapes = {name: f"{t.format} of shape {t.shape}" for name, t in snapshot.tensors.items()}
    return shapes | {f"the first step of {key}": "given" for key in snapshot.first_steps}
