"""The data that trials train on, and the data that scores them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from packgrad.core.errors import ShapeError
from packgrad.searching.trials import Pair
from packgrad.training.losses import Loss
from packgrad.training.model import Sequential
from packgrad.training.samples import Samples

_ONE_IN = 5


def split(
    model: Sequential, loss: Loss, x: ArrayLike, y: ArrayLike | None, validation: object
) -> tuple[Pair, Pair, str]:
    """Checked training data, validation data, and words for where the second came from."""
    data = Samples.labelled(model, loss, x, y)
    if validation is None:
        return _hold_out(data)
    given = Samples.for_validation(model, loss, validation)
    return (data.x, data.y), (given.x, given.y), f"{len(given):,} samples that were given"


def _hold_out(data: Samples) -> tuple[Pair, Pair, str]:
    x, y = data.x, data.y
    if len(x) < 2:
        raise ShapeError("one sample is too few to hold any out; give more, or give validation")
    order = np.random.default_rng(0).permutation(len(x))
    held, how = np.zeros(len(x), bool), "at random from each class"
    if y is not None and data.has_labels:
        for label in np.unique(y):
            held[order[y[order] == label][_ONE_IN - 1 :: _ONE_IN]] = True
    if not held.any():
        held[order[: max(1, len(x) // _ONE_IN)]], how = True, "at random"
    text = f"{held.sum():,} of the {len(x):,} samples, held out {how}"
    training, held_out = ((x[rows], None if y is None else y[rows]) for rows in (~held, held))
    return training, held_out, text
