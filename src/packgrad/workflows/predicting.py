"""What a model makes of each sample, in the form that suits its task."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError, NonFiniteError
from packgrad.data.datasets.dataset import Dataset
from packgrad.learning.tasks import Task, classes_of, is_two_way, task_of
from packgrad.model.probabilities import probabilities_of, softmax_of
from packgrad.model.sequential import Sequential
from packgrad.training.optimizers import SGD
from packgrad.training.trainer import Trainer

#: For each name, a value for each sample.
Columns = dict[str, Any]
Floats = NDArray[np.float32]


def predict(model: Sequential, data: Dataset) -> Columns:
    """Lists with an entry for each sample, under the keys of `packgrad predict --json`."""
    check_arguments(model, data)
    loss, outputs = data.conventions.loss, finite_outputs(model, data)
    place = {"file": data.files.tolist(), "row": data.starts.tolist()}
    if task_of(loss, model.output_shape) is Task.ANOMALIES:
        return place | _verdicts(model, loss, data.x)
    return place | _classes(model, loss, data.x, outputs) | {"outputs": outputs.tolist()}


def check_arguments(model: object, data: object) -> None:
    if not isinstance(model, Sequential) or not isinstance(data, Dataset):
        raise ArgumentError(
            "expected a pg.Sequential and what pg.data.load gives, but got "
            f"{type(model).__name__} and {type(data).__name__}"
        )


def judge_of(model: Sequential, loss: str) -> Trainer:
    """A trainer for scores alone, which has a copy of the model."""
    return Trainer(model.copy().freeze(), SGD(lr=0), loss)


def finite_outputs(model: Sequential, data: Dataset) -> NDArray[np.float32]:
    """The model's prediction for each sample. One that is not finite is an error."""
    with warnings.catch_warnings(record=True) as caught:
        outputs = model.predict(data.x)
    failed = ~np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
    if failed.any():
        first = failed.argmax()
        raise NonFiniteError(
            f"{data.files[first]}: the prediction for the sample from row {data.starts[first]} is "
            f"NaN or infinite ({failed.sum():,} of {len(data):,} are); look for readings far "
            "outside the range of the training data"
        )
    for warning in caught:
        warnings.warn(warning.message, stacklevel=2)
    return outputs


def _verdicts(model: Sequential, loss: str, x: Floats) -> Columns:
    scores = judge_of(model, loss).score(x)
    if (threshold := model.threshold) is None:
        return {"score": scores.tolist()}
    verdicts = np.where(scores > threshold, "anomaly", "normal")
    return {"score": scores.tolist(), "verdict": verdicts.tolist()}


def _classes(model: Sequential, loss: str, x: Floats, outputs: Floats) -> Columns:
    task = task_of(loss, model.output_shape)
    if task is Task.NUMBERS or len(model.output_shape) > 1:
        return {}
    if task is Task.FLAGS:
        shares = _chances(model, outputs)
        classes = classes_of(model)
        labels = [list(itertools.compress(classes, row > 0.5)) for row in shares]
        return {"labels": labels, "probabilities": shares.tolist()}
    if is_two_way(model, loss):
        shares = np.hstack([1 - (positive := _chances(model, outputs)), positive])
    elif model.output_shape[0] > 1:
        shares = _probabilities(model, x, outputs)
    else:
        return {}
    classes = classes_of(model, loss)
    best = [classes[index] for index in shares.argmax(axis=1)]
    return {"class": best, "probability": shares.max(axis=1).tolist()}


def _probabilities(model: Sequential, x: Floats, outputs: Floats) -> Floats:
    if (place := softmax_of(model.layers, model.input_shape)) is not None:
        is_last = place == len(model) - 1
        return outputs if is_last else model[: place + 1].predict(x).reshape(outputs.shape)
    powers = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _chances(model: Sequential, outputs: Floats) -> Floats:
    """The probability of each output's own label."""
    if probabilities_of(model.layers, model.input_shape) is not None:
        return outputs
    return np.asarray(np.exp(-np.logaddexp(0, -outputs)))
