"""The data that trials train on, and the data that scores them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.errors import ShapeError
from packgrad.model.losses import Loss
from packgrad.model.samples import Samples
from packgrad.model.sequential import Sequential
from packgrad.searching.trials import Pair

_ONE_IN = 5
_MOST_RUNS, _SHORTEST_RUN = 4, 20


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
    held, how = np.zeros(len(x), bool), "in runs from each class"
    if y is not None and data.has_labels:
        for label in np.unique(y):
            held[_runs_of(np.flatnonzero(y == label))] = True
    if not held.any():
        held[_runs_of(np.arange(len(x))) if len(x) > 2 else -1], how = True, "in runs"
    text = f"{held.sum():,} of the {len(x):,} samples, held out {how}"
    training, held_out = ((x[rows], None if y is None else y[rows]) for rows in (~held, held))
    return training, held_out, text


def _runs_of(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """A fifth of `rows`. Neighbours in a recording are alike, so single ones would flatter."""
    runs = min(max(len(rows) // (_ONE_IN * _SHORTEST_RUN), 1), _MOST_RUNS)
    return np.concatenate(np.array_split(rows, _ONE_IN * runs)[_ONE_IN // 2 :: _ONE_IN])
