"""What a model's outputs stand for, given its loss."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from enum import Enum
from typing import Any

from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.model.losses import LOSSES
from packgrad.model.sequential import Sequential
from packgrad.support.wording import loss_option


class Task(Enum):
    #: Each sample has one class. A single output tells two apart.
    CLASSES = "classes"
    #: Each output says whether the sample has a label of its own.
    FLAGS = "flags"
    NUMBERS = "numbers"
    #: Labels only say which samples are normal.
    ANOMALIES = "anomalies"

    @property
    def has_classes(self) -> bool:
        return self in (Task.CLASSES, Task.FLAGS)


def task_of(loss: str, output_shape: Shape | None) -> Task:
    if not LOSSES[loss].needs_targets:
        return Task.ANOMALIES
    if LOSSES[loss].is_regression:
        return Task.NUMBERS
    return Task.FLAGS if LOSSES[loss].is_binary and output_shape != (1,) else Task.CLASSES


def is_two_way(model: Sequential, loss: str) -> bool:
    """Whether one output tells two classes apart."""
    return LOSSES[loss].is_binary and model.output_shape == (1,)


def class_count(model: Sequential) -> int:
    if len(model.output_shape) != 1:
        raise ShapeError(
            f"a classifier has one output for each class, but this model's output has shape "
            f"{model.output_shape}; end it with Flatten and Linear, or pass {loss_option('mse')} "
            f"or {loss_option('reconstruction')}"
        )
    return model.output_shape[0]


def classes_of(model: Sequential, loss: str = "cross_entropy") -> list[Any]:
    """The names that labels index. Outputs without names go by their numbers."""
    if not is_two_way(model, loss):
        return model.classes or list(range(class_count(model)))
    (positive,), negative = model.classes or [1], model.facts.negative_class
    if negative is None:
        negative = 0 if positive == 1 else f"not {positive}"
    return [negative, positive]


def spare_names(taken: Sequence[Any], count: int) -> list[str]:
    free = (name for n in itertools.count(1) if (name := f"spare {n}") not in taken)
    return list(itertools.islice(free, count))


def check_outputs(model: Sequential, loss: str) -> None:
    """Cross-entropy over one output is always 0, so it would neither learn nor fail."""
    if LOSSES[loss].needs_classes and model.output_shape == (1,):
        raise ArgumentError(
            "the model has one output, from which cross-entropy learns nothing; pass "
            f"{loss_option('mse')} to fit numbers, or {loss_option('binary_cross_entropy')} to "
            "tell two classes apart"
        )


def check_growth(model: Sequential, loss: str, asked_by: str) -> None:
    """Refuses a model that cannot gain a class."""
    if task_of(loss, model.output_shape) is not Task.CLASSES or is_two_way(model, loss):
        raise ArgumentError(
            f"{asked_by} needs a classifier with one output for each class and the loss "
            f"cross_entropy, but the loss is {loss}"
        )
