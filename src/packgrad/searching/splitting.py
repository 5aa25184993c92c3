"""The data that trials train on, and the data that scores them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.errors import ShapeError
from packgrad.searching.trials import Pair
from packgrad.training.losses import Loss
from packgrad.training.model import Sequential
from packgrad.training.samples import Samples

_ONE_IN = 5


def split(
    model: Sequential, loss: Loss, x: ArrayLike, y: ArrayLike, validation: object
) -> tuple[Pair, Pair, str]:
    """Checked training data, validation data, and words for where the second came from."""
    data = Samples.labelled(model, loss, x, y)
    assert data.y is not None
    if validation is None:
        return _hold_out(data.x, data.y, data.has_labels)
    given = Samples.for_validation(model, loss, validation)
    assert given.y is not None
    return (data.x, data.y), (given.x, given.y), f"{len(given):,} samples that were given"


def _hold_out(x: NDArray[Any], y: NDArray[Any], has_labels: bool) -> tuple[Pair, Pair, str]:
    if len(x) < 2:
        raise ShapeError("one sample is too few to hold any out; give more, or give validation")
    order = np.random.default_rng(0).permutation(len(x))
    held, how = np.zeros(len(x), bool), "at random from each class"
    for label in np.unique(y) if has_labels else ():
        held[order[y[order] == label][_ONE_IN - 1 :: _ONE_IN]] = True
    if not held.any():
        held[order[: max(1, len(x) // _ONE_IN)]], how = True, "at random"
    text = f"{held.sum():,} of the {len(x):,} samples, held out {how}"
    return (x[~held], y[~held]), (x[held], y[held]), text
