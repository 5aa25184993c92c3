"""How much each class counts in the loss."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import Tensor, checks, quantize
from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, ShapeError, StateError
from packgrad.model.losses import Loss

ClassWeight = ArrayLike | Mapping[Any, float] | str


class ClassWeights:
    """One number for each class or, for a binary loss, a row for the noes and one for the yeses."""

    def __init__(
        self, given: ClassWeight, loss: Loss, shape: Shape, names: Sequence[Any] | None
    ) -> None:
        self._binary, size = loss.is_binary, math.prod(shape)
        self.balanced = isinstance(given, str)
        if isinstance(given, str):
            checks.one_of("class_weight", given, ("balanced",))
            weights = np.zeros((2, size) if self._binary else size)
        else:
            weights = self._checked(given, size, names)
        self._tensor = quantize(weights, "float32")

    @property
    def known(self) -> bool:
        """False until balanced weights have been counted."""
        return bool(self._tensor.data.any())

    def check_known(self) -> None:
        if not self.known:
            raise StateError(
                "class_weight='balanced' has seen no labels yet; call trainer.balance(y) with "
                "those of all training samples, or fit on arrays"
            )

    def tensor(self, shape: Shape) -> Tensor:
        """For a model with this output. A class that was added since counts 1."""
        weights = self._tensor.data
        if (added := math.prod(shape) - weights.shape[-1]) < 0:
            raise ShapeError(
                f"class_weight is for {weights.shape[-1]} classes, but the model now has "
                f"{math.prod(shape)}; make a new Trainer"
            )
        if added:
            more = np.full((*weights.shape[:-1], added), float(self.known))
            self._tensor = quantize(np.concatenate([weights, more], axis=-1), "float32")
        return self._tensor

    def argument(self, shape: Shape) -> str | list[Any]:
        """What makes the same weights again."""
        if self.balanced:
            return "balanced"
        weights: list[Any] = self.tensor(shape).data.tolist()
        if not self._binary:
            return weights
        return weights[1] if len(weights[1]) > 1 else [*weights[0], *weights[1]]

    def balance(self, y: NDArray[Any], has_labels: bool, shape: Shape) -> None:
        """As in scikit-learn: samples / (classes * samples of the class). An absent one gets 1."""
        weights = self.tensor(shape).data
        if has_labels:
            counts = np.bincount(y, minlength=weights.shape[-1]).astype(np.float64)
        else:
            counts = y.sum(axis=0, dtype=np.float64).reshape(-1)
        counts = np.stack([len(y) - counts, counts]) if self._binary else counts
        present = counts > 0
        weights[...] = np.where(present, len(y) / (present.sum(0) * (counts + ~present)), 1)

    def _checked(self, given: Any, size: int, names: Sequence[Any] | None) -> NDArray[Any]:
        two_sides = self._binary and size == 1
        if isinstance(given, Mapping):
            given = _in_order(given, 2 if two_sides else size, None if two_sides else names)
        weights = checks.real_array("class_weight", given).astype(np.float64).reshape(-1)
        if len(weights) != size and not (two_sides and len(weights) == 2):
            raise ShapeError(
                f"class_weight needs a number for each of {2 if two_sides else size} classes, but "
                f"has {len(weights)}"
            )
        if not ((weights >= 0) & (weights < 1e30)).all() or not weights.astype(np.float32).any():
            raise ArgumentError(
                f"class weights must be finite, not negative and not all 0, but are {weights}"
            )
        if not self._binary:
            return weights
        return weights[:, None] if len(weights) > size else np.stack([np.ones(size), weights])


def _in_order(given: Mapping[Any, float], size: int, names: Sequence[Any] | None) -> list[float]:
    """Keys are all names or all indices. A class without one gets 1."""
    for keys in (names or (), range(size)):
        if keys and given.keys() <= set(keys):
            return [given.get(key, 1.0) for key in keys]
    known = list(names or range(size))
    raise ArgumentError(f"the keys of class_weight must be among {known}, but are {list(given)}")
