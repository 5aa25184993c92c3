"""All that training changes, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from packgrad.core import Tensor
from packgrad.core.checks import real_number, seed_number, whole_number
from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.core.guard import GUARD_STATE
from packgrad.learning.replay.store import OFFERED, Source


@dataclass(frozen=True)
class Snapshot:
    """What `Trainer.snapshot` gives and `Trainer.restore` takes."""

    #: Weights, gradients and optimizer state, under the names of their slots.
    tensors: Mapping[str, Tensor]
    #: For each parameter that trains, the steps taken before it began to.
    first_steps: Mapping[str, int]
    epoch: int
    steps: int
    #: The samples in all whole steps, and those whose gradients wait for a step.
    samples: int
    pending: int
    #: What gives the examples in a replay store their meaning.
    source: Source | None = None
    #: What the guard remembers of recent losses and gradients.
    guard: Mapping[str, float] = field(default_factory=lambda: dict.fromkeys(GUARD_STATE, 0.0))

    def __post_init__(self) -> None:
        whole_number("epoch", self.epoch, least=0)
        whole_number("pending", self.pending, least=0)
        seed_number(self.steps, "steps")
        seed_number(self.samples, "samples")
        if OFFERED in self.tensors and (self.tensors[OFFERED].data < 0).any():
            raise ArgumentError("the replay store counts fewer than no examples of a class")
        for name in GUARD_STATE:
            real_number(f"the guard's {name}", self.guard.get(name), least=-3e38)
        for key, step in self.first_steps.items():
            whole_number(f"the first step of {key}", step, 0, self.steps)

    def check_fits(self, own: Snapshot) -> None:
        """Raises `ShapeError` unless it can take the place of `own`."""
        expected, given = own._layout(), self._layout()
        for name in expected | given:
            if expected.get(name) != given.get(name):
                raise ShapeError(
                    f"the state does not fit this trainer: {name} should be "
                    f"{expected.get(name, 'absent')}, but is {given.get(name, 'absent')}"
                )

    def _layout(self) -> dict[str, str]:
        layout = {name: f"{t.format} of shape {t.shape}" for name, t in self.tensors.items()}
        return layout | {f"the first step of {key}": "given" for key in self.first_steps}
