"""Saying what holds a search's best score down."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Format
from packgrad.searching.candidates import Planner
from packgrad.searching.results import SearchResult
from packgrad.searching.trials import Problem

#: With fewer bits, weights lose much of what a model could learn.
_SAFE_BITS = 6


def caveats(result: SearchResult, problem: Problem, planner: Planner | None) -> Iterator[str]:
    """`planner` is the one that chose the candidates, or None if they were given."""
    if (best := result.best_row) is None:
        return
    classifies = result.metric == "accuracy"
    if classifies and _is_guessing(best.score or 0, problem):
        yield (
            f"The best accuracy, {best.score:.1%}, is not clearly above that of always naming the "
            "commonest class. Try more epochs, another learning rate, or standardized inputs."
        )
    if planner is None or result.budget is None:
        return
    weights = best.configuration.precision.get("weights")
    wider = (row for row in result if row.configuration.precision.get("weights") != weights)
    narrow = weights is not None and Format(weights).bits < _SAFE_BITS
    if narrow and all(row.frozen != best.frozen for row in wider):
        yield f"The budget leaves only {weights} for these weights, which can cost much accuracy."
    tried = (row.configuration for row in result)
    if any(not (c.freeze or c.bias_only or c.window) for c in tried):
        return
    if least := planner.least_for_all():
        yield (
            f"The budget is too small to train the whole model, which needs {least:,} bytes or "
            f"more. The best row freezes {best.frozen}."
        )
    if classifies and _is_guessing(_first_accuracy(problem), problem):
        yield (
            "The model did no better than guessing before the search. If it was never trained, "
            "what the best row freezes gives random features: pretrain it, or raise the budget."
        )


def _first_accuracy(problem: Problem) -> float:
    predicted = problem.model.predict(problem.validation[0]).argmax(axis=1)
    return float(np.mean(predicted == _labels(problem)))


def _labels(problem: Problem) -> NDArray[Any]:
    y = np.asarray(problem.validation[1])
    return y if y.ndim == 1 else y.argmax(axis=1)


def _is_guessing(accuracy: float, problem: Problem) -> bool:
    """Whether it is within two standard errors of the commonest class's share, or below."""
    labels = _labels(problem)
    share = float(np.unique(labels, return_counts=True)[1].max()) / len(labels)
    return accuracy <= share + 2 * math.sqrt(share * (1 - share) / len(labels))
