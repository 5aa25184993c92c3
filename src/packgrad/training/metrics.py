"""What evaluation and training report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.training.samples import Piece

SCORES = ("loss", "accuracy", "precision", "recall", "f1")
# Past this the confusion matrix would take gigabytes, and is left out.
MOST_CONFUSED_CLASSES = 10_000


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
    pairs: Counter[int] = Counter()
    for piece, outputs, loss in results:
        assert piece.y is not None
        total, count = total + loss, count + len(outputs)
        if classes and not certain and not _one_hot(piece.y):
            classes = 0
        if classes:
            labels = piece.y if piece.y.ndim == 1 else piece.y.argmax(axis=1)
            pairs.update((labels * classes + outputs.argmax(axis=1)).tolist())
    return _scores(total / count, pairs, classes) if classes else Evaluation(total / count)


def _one_hot(rows: NDArray[np.float32]) -> bool:
    if rows.ndim != 2 or rows.shape[1] < 2:
        return False
    return bool((rows.max(axis=1) == 1).all() and (np.count_nonzero(rows, axis=1) == 1).all())


def _scores(loss: float, pairs: Counter[int], classes: int) -> Evaluation:
    """`pairs` counts `label * classes + prediction`."""
    rows, columns = np.divmod(list(pairs), classes)
    counts = np.array(list(pairs.values()))
    right = np.bincount(rows, counts * (rows == columns), classes)
    true, predicted = (np.bincount(side, counts, classes) for side in (rows, columns))
    confusion = None
    if classes <= MOST_CONFUSED_CLASSES:
        confusion = np.zeros((classes, classes), np.int64)
        confusion[rows, columns] = counts
    occurs = true + predicted > 0

    def macro(hits: NDArray[Any], cases: NDArray[Any]) -> float:
        return float(np.mean(hits[occurs] / np.maximum(cases[occurs], 1)))

    return Evaluation(
        loss,
        accuracy=float(right.sum() / true.sum()),
        precision=macro(right, predicted),
        recall=macro(right, true),
        f1=macro(2 * right, true + predicted),
        confusion=confusion,
    )
