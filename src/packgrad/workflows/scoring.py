"""Scoring a model on labelled samples, in the form that suits its task."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.data.datasets.dataset import Dataset
from packgrad.data.preparing.normal import anomaly_marks, normal_labels
from packgrad.data.preparing.outputs import name_negative, targets_for
from packgrad.learning.metrics import Evaluation
from packgrad.learning.tasks import Task, check_outputs, classes_of, task_of
from packgrad.model.sequential import Sequential
from packgrad.training.trainer import Trainer
from packgrad.workflows.predicting import check_arguments, finite_outputs, judge_of

_NUMBERS = ("loss", "accuracy", "precision", "recall", "f1", "rmse", "mae", "r2", "auc")


class Scores(NamedTuple):
    result: Evaluation
    #: The names of the confusion matrix's rows.
    classes: list[Any]
    #: What only this task has, under its keys in JSON.
    more: dict[str, Any]
    #: What was assumed of the labels.
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        scores = {name: getattr(result, name) for name in _NUMBERS}
        confusion = None if result.confusion is None else result.confusion.tolist()
        return scores | {"confusion": confusion, "caveat": result.caveat} | self.more


def evaluate(model: Sequential, data: Dataset, normal: object = None) -> Scores:
    """Scores by the loss that `data` was loaded for. `normal` names labels that are no anomaly."""
    check_arguments(model, data)
    loss = data.conventions.loss
    check_outputs(model, loss)
    task, judge = task_of(loss, model.output_shape), judge_of(model, loss)
    named = normal_labels(normal, task)
    name_negative(judge.model, data)
    notes: list[str] = []
    y = targets_for(judge.model, data)
    if task is Task.ANOMALIES:
        y = anomaly_marks(data, named, model.facts.normal_labels, notes)
    finite_outputs(model, data)
    return scores_of(judge, data.x, y)._replace(notes=tuple(notes))


def scores_of(trainer: Trainer, x: NDArray[Any], y: NDArray[Any] | None) -> Scores:
    model, result = trainer.model, trainer.evaluate(x, y)
    task = task_of(trainer.loss, model.output_shape)
    if task is Task.ANOMALIES:
        limit = model.threshold
        flagged = None if limit is None else int((trainer.score(x) > limit).sum())
        return Scores(result, ["normal", "anomaly"], {"threshold": limit, "flagged": flagged})
    if task is not Task.NUMBERS:
        return Scores(result, classes_of(model, trainer.loss), {})
    names, more = model.facts.label_names, {}
    if y is not None and names and y.shape[1:] == (len(names),):
        errors, variances = model.predict(x) - y.astype(np.float64), y.var(0, np.float64)
        more["targets"] = list(map(_errors_of, names, errors.T, variances))
    return Scores(result, model.classes or [], more)


def _errors_of(name: str, errors: NDArray[np.float64], variance: float) -> dict[str, Any]:
    """Those of one target, since several may have different units."""
    square = float(np.mean(errors**2))
    r2 = float(1 - square / variance) if variance else None
    return {"name": name, "rmse": square**0.5, "mae": float(np.abs(errors).mean()), "r2": r2}
