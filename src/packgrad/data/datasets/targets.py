"""The form that each kind of target takes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import Shape, as_float32
from packgrad.core.errors import ArgumentError, FileFormatError, ShapeError
from packgrad.data.datasets.classes import name_of
from packgrad.data.numerals import is_number
from packgrad.support.wording import loss_option, option

_FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1, "0.0": 0, "1.0": 1}


def as_numbers(path: str, y: NDArray[Any] | None, shape: Shape | None) -> NDArray[np.float32]:
    """Targets of the output's shape, or the indices of classes, which stand for one-hot rows."""
    if y is None:
        raise ArgumentError(
            f"{path}: fitting numbers needs targets; pass {option('label')} or {option('labels')}"
        )
    try:
        numbers = as_float32(y.astype(np.float64))
    except ValueError:
        row, text = next(
            ((i[0], text) for i, text in np.ndenumerate(y) if not is_number(str(text))),
            (0, y.flat[0]),
        )
        raise FileFormatError(
            f"{path}: expected numbers as targets, but row {row} of the data has {str(text)!r}"
        ) from None
    several = shape[0] if shape and y.ndim == len(shape) == 1 else 0
    if several > 1 and np.isin(numbers, range(several)).all():
        return numbers
    return _shaped(path, numbers, shape)


def as_flags(path: str, y: NDArray[Any], shape: Shape | None) -> NDArray[np.float32]:
    flags = np.array([_FLAGS.get(name_of(cell).lower(), -1) for cell in y.ravel().tolist()])
    if flags.min() < 0:
        first = int(flags.argmin())
        raise FileFormatError(
            f"{path}: with several labels, each must be 0 or 1, but row {first // y[0].size} of "
            f"the data has {name_of(y.flat[first])!r}; to fit numbers, pass {loss_option('mse')}"
        )
    return _shaped(path, flags.astype(np.float32).reshape(y.shape), shape)


def _shaped(path: str, y: NDArray[np.float32], shape: Shape | None) -> NDArray[np.float32]:
    shape = shape or y.shape[1:] or (1,)
    if y.shape[1:] != shape and (y.ndim > 2 or y[0].size != math.prod(shape)):
        raise ShapeError(
            f"{path} has {y[0].size} target(s) for each sample, but the model's output has shape "
            f"{shape}; give it one output for each target, and {option('label')} each column"
        )
    return y.reshape(-1, *shape)


def labels_within(
    y: NDArray[Any], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> NDArray[np.object_]:
    """For each range of rows, a tuple with the names of the labels that occur in it."""
    changes = np.concatenate([[True], y[1:] != y[:-1]])
    names, stretch = [name_of(label) for label in y[changes]], np.cumsum(changes) - 1
    spans = zip(stretch[starts], stretch[stops - 1] + 1, strict=True)
    return np.fromiter((tuple(dict.fromkeys(names[a:b])) for a, b in spans), object, len(starts))
