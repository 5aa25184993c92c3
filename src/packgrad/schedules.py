"""Learning rates that change with the epoch. Each is called with the number of epochs done."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

from packgrad.core.checks import real_number, whole_number

__all__ = ["Cosine", "Exponential", "Step"]


def _decayed(lr: float, gamma: float, times: int) -> float:
    try:
        return lr * gamma**times
    except OverflowError:
        return math.inf


@dataclass(frozen=True)
class Step:
    """`lr`, multiplied by `gamma` after every `step_size` epochs."""

    lr: float
    step_size: int
    gamma: float

    def __post_init__(self) -> None:
        vars(self).update(
            lr=real_number("lr", self.lr),
            step_size=whole_number("step_size", self.step_size),
            gamma=real_number("gamma", self.gamma),
        )

    def __call__(self, epoch: int) -> float:
        return _decayed(self.lr, self.gamma, epoch // self.step_size)


@dataclass(frozen=True)
class Exponential:
    """`lr`, multiplied by `gamma` after every epoch."""

    lr: float
    gamma: float

    def __post_init__(self) -> None:
        vars(self).update(lr=real_number("lr", self.lr), gamma=real_number("gamma", self.gamma))

    def __call__(self, epoch: int) -> float:
        return _decayed(self.lr, self.gamma, epoch)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine from `lr` down to `min_lr` over `epochs`. Past them it stays, and warns."""

    lr: float
    epochs: int
    min_lr: float = 0

    def __post_init__(self) -> None:
        vars(self).update(
            lr=real_number("lr", self.lr),
            epochs=whole_number("epochs", self.epochs),
            min_lr=real_number("min_lr", self.min_lr),
        )

    def __call__(self, epoch: int) -> float:
        if epoch >= self.epochs:
            warnings.warn(
                f"the cosine schedule ended after {self.epochs} epochs, so the learning rate stays "
                f"at min_lr={self.min_lr:g}; give it more epochs to keep learning",
                stacklevel=2,
            )
            return self.min_lr
        remaining = (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return self.min_lr + (self.lr - self.min_lr) * remaining
