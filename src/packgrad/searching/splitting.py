"""The data that trials train on, and the data that scores them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.searching.trials import Pair
from packgrad.training.losses import Loss
from packgrad.training.model import Sequential
from packgrad.training.samples import Samples

_ONE_IN = 5


def split(
    model: Sequential, loss: Loss, x: ArrayLike, y: ArrayLike, validation: object
) -> tuple[Pair, Pair, str]:
    """Checked training data, validation data, and words for where the second came from."""

    def checked(x: ArrayLike, y: ArrayLike) -> tuple[Pair, bool]:
        samples = Samples(x, model.input_shape)
        samples.with_targets(y, model.output_shape, loss.needs_classes)
        assert samples.y is not None
        return (samples.x, samples.y), samples.has_labels

    data, has_labels = checked(x, y)
    if validation is None:
        return _hold_out(data, has_labels)
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ArgumentError("validation must be a pair (x, y)")
    try:
        given, _ = checked(*validation)
    except ValueError as error:
        error.args = (f"in the validation data, {error}",)
        raise
    return data, given, f"{len(given[0]):,} samples that were given"


def _hold_out(data: Pair, has_labels: bool) -> tuple[Pair, Pair, str]:
    x, y = data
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
