"""Scoring a model on samples, and printing the result in the form that suits its task."""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad import Trainer
from packgrad.files.opening import ModelFile
from packgrad.cli.output import tell
from packgrad.data.datasets.targets import Task
from packgrad.support.console import fits, one_line, show, table
from packgrad.training.metrics import Evaluation

if TYPE_CHECKING:
    from rich.console import RenderableType

_SHARES = ("accuracy", "precision", "recall", "f1")
_ERRORS = {"rmse": "RMSE", "mae": "MAE", "r2": "R squared"}
_MOST_TABLED_CLASSES, _MOST_PAIRS = 25, 20


class Scores(NamedTuple):
    result: Evaluation
    #: The names of the confusion matrix's rows.
    classes: list[Any]
    #: What only this task has, under its keys in JSON.
    more: dict[str, Any]

    def json(self) -> dict[str, Any]:
        result = self.result
        scores = {name: getattr(result, name) for name in ("loss", *_SHARES, *_ERRORS, "auc")}
        confusion = None if result.confusion is None else result.confusion.tolist()
        return scores | {"confusion": confusion, "caveat": result.caveat} | self.more

    def tell_caveat(self) -> None:
        if self.result.caveat:
            tell(self.result.caveat)

    def show(self, title: str) -> None:
        result, more = self.result, self.more
        shares = _SHARES if self.classes and result.accuracy is not None else ()
        parts = [f"area under the ROC curve {result.auc:.3f}"] if result.auc is not None else []
        parts += [f"{name} {getattr(result, name):.1%}" for name in shares]
        if result.rmse is not None:
            parts += [f"{word} {_brief(getattr(result, name))}" for name, word in _ERRORS.items()]
        show(f"{title}: {', '.join([*parts, f'loss {result.loss:.4g}'])}")
        if more.get("threshold") is not None:
            show(f"the threshold {more['threshold']:.4g} flags {more['flagged']:,} of them")
        if "targets" in more:
            rows = [
                (one_line(row["name"]), *(_brief(row[name]) for name in _ERRORS))
                for row in more["targets"]
            ]
            show("", table(["target", *_ERRORS.values()], rows))
        if shares and result.confusion is not None:
            show("", _confusion_table(result.confusion, list(map(one_line, self.classes))))


def scores_of(
    trainer: Trainer, opened: ModelFile, x: NDArray[Any], y: NDArray[Any] | None
) -> Scores:
    model, result = trainer.model, trainer.evaluate(x, y)
    if opened.task is Task.ANOMALIES:
        limit = model.threshold
        flagged = None if limit is None else int((trainer.score(x) > limit).sum())
        return Scores(result, ["normal", "anomaly"], {"threshold": limit, "flagged": flagged})
    if opened.task is not Task.NUMBERS:
        return Scores(result, opened.classes, {})
    names, more = opened.record.label_names, {}
    if y is not None and names and y.shape[1:] == (len(names),):
        errors, variances = model.predict(x) - y.astype(np.float64), y.var(0, np.float64)
        more["targets"] = list(map(_errors_of, names, errors.T, variances))
    return Scores(result, model.classes or [], more)


def _errors_of(name: str, errors: NDArray[np.float64], variance: float) -> dict[str, Any]:
    """Those of one target, since several may have different units."""
    square = float(np.mean(errors**2))
    r2 = float(1 - square / variance) if variance else None
    return {"name": name, "rmse": square**0.5, "mae": float(np.abs(errors).mean()), "r2": r2}


def _brief(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"


def _confusion_table(confusion: NDArray[np.int64], names: list[str]) -> RenderableType:
    """The matrix if it can be read, and otherwise the most confused pairs."""
    if len(names) <= _MOST_TABLED_CLASSES:
        rows = [(name, *row) for name, row in zip(names, confusion.tolist(), strict=True)]
        if fits(matrix := table(["true \\ predicted", *names], rows)):
            return matrix
    pairs = [(true, guess) for true, guess in np.argwhere(confusion).tolist() if true != guess]
    if not pairs:
        return "no class was taken for another"
    worst = heapq.nlargest(_MOST_PAIRS, pairs, key=lambda pair: confusion[pair])
    return table(
        ["true", "predicted", "samples", "of its class"],
        [
            (
                names[i],
                names[j],
                int(confusion[i, j]),
                f"{confusion[i, j] / confusion[i].sum():.1%}",
            )
            for i, j in worst
        ],
        caption=f"the {len(worst)} most confused of {len(pairs):,} pairs; --json has all",
    )
