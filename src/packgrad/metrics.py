"""What evaluation and training report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from packgrad.samples import Piece


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The mean loss and, where the targets are classes, their scores. Otherwise those are None.

    Precision, recall and F1 are plain means over the classes that occur as label or prediction.
    """

    loss: float
    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    #: Counts, with a row for each true class and a column for each predicted one.
    confusion: NDArray[np.int64] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class History:
    """For each epoch of one `fit`: the mean training loss, and the validation data's evaluation."""

    loss: list[float] = field(default_factory=list)
    validation: list[Evaluation] = field(default_factory=list)


def evaluation(
    results: Iterable[tuple[Piece, NDArray[np.float32], float]], classes: int, certain: bool
) -> Evaluation:
    """Sums up inference. Unless `certain`, targets count as `classes` only if all are one-hot."""
    total, count = 0.0, 0
    confusion = None
    for piece, outputs, loss in results:
        assert piece.y is not None
        total, count = total + loss, count + len(outputs)
        if classes and not certain and not _one_hot(piece.y):
            classes, confusion = 0, None
        if classes:
            labels = piece.y if piece.y.ndim == 1 else piece.y.argmax(axis=1)
            confusion = np.zeros((classes, classes), np.int64) if confusion is None else confusion
            np.add.at(confusion, (labels, outputs.argmax(axis=1)), 1)
    return Evaluation(total / count) if confusion is None else _scores(total / count, confusion)


def _one_hot(rows: NDArray[np.float32]) -> bool:
    if rows.ndim != 2 or rows.shape[1] < 2:
        return False
    return bool((rows.max(axis=1) == 1).all() and (np.count_nonzero(rows, axis=1) == 1).all())


def _scores(loss: float, confusion: NDArray[np.int64]) -> Evaluation:
    right, true, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    occurs = true + predicted > 0

    def macro(hits: NDArray[np.int64], cases: NDArray[np.int64]) -> float:
        return float(np.mean(hits[occurs] / np.maximum(cases[occurs], 1)))

    return Evaluation(
        loss,
        accuracy=float(right.sum() / true.sum()),
        precision=macro(right, predicted),
        recall=macro(right, true),
        f1=macro(2 * right, true + predicted),
        confusion=confusion,
    )
