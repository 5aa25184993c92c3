"""Naming a model's outputs after the classes of its data, and matching labels to them."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError
from packgrad.data.columns import folded
from packgrad.data.datasets.classes import classes_for, classes_in, name_of
from packgrad.data.datasets.dataset import Dataset, targets
from packgrad.learning.tasks import (
    Task,
    check_growth,
    class_count,
    classes_of,
    is_two_way,
    spare_names,
    task_of,
)
from packgrad.model.sequential import Sequential
from packgrad.support.wording import listing, option, worded


def name_outputs(model: Sequential, data: Dataset, seed: int | None, notes: list[str]) -> None:
    """With a `seed`, the model gets a new head if it has another number of outputs."""
    listed = data.conventions.listed_classes
    if data.labels.ndim > 1:
        names = data.conventions.label_names or listed or []
        model.classes = names if (len(set(names)),) == model.output_shape else None
    elif is_two_way(model, data.conventions.loss):
        negative, positive = classes_for(2, data.labels, listed)
        model.classes = [positive]
        model.facts = model.facts.replace(negative_class=negative)
        notes.append(f"the model's one output stands for the class {positive!r}")
    else:
        count = len(listed or classes_in(data.labels)) if seed is not None else class_count(model)
        classes = classes_for(count, data.labels, listed)
        if count == class_count(model):
            model.classes = classes
        else:
            model.replace_head(classes, seed or 0)
            notes.append(f"the last layer starts afresh, with {count} outputs")


def admit(model: Sequential, labels: NDArray[Any]) -> list[str]:
    """Gives each unknown label a spare output, or else a new one. Returns notes on that."""
    model.classes, added, notes = with_spares_named(classes_of(model), model.untaught, labels)
    if added:
        model.add_classes(*added)
        notes.append(f"the model gets an output for {listing(added)}")
    return notes


def with_spares_named(
    classes: list[Any], untaught: list[int], labels: NDArray[Any]
) -> tuple[list[Any], list[Any], list[str]]:
    """The classes once unknown labels have taken spare ones, the labels left over, and notes."""
    classes, present = list(classes), classes_in(labels)
    new = [name for name in present if name_of(name) not in map(name_of, classes)]
    spares = [i for i in untaught if name_of(classes[i]) not in map(name_of, present)]
    notes = []
    for index, name in zip(spares, new, strict=False):
        notes.append(f"the new class {name!r} takes the place of {classes[index]!r}")
        classes[index] = name
    return classes, new[len(spares) :], notes


def note_absent(model: Sequential, labels: NDArray[Any], notes: list[str]) -> None:
    present = set(map(name_of, labels))
    absent = [
        name
        for index, name in enumerate(classes_of(model))
        if name_of(name) not in present and index not in model.untaught
    ]
    if absent:
        teach = worded("a replay store", "'packgrad teach'")
        notes.append(
            f"{worded('the data', 'DATA')} has no {listing(absent)}, which training will make the "
            f"model forget; {teach} keeps old classes without their data"
        )


def check_known(model: Sequential, data: Dataset, notes: list[str]) -> None:
    """Refuses training data whose labels the model has no outputs for."""
    loss = data.conventions.loss
    columns = model.facts.replace(column_mapping=data.conventions.column_mapping).label_names
    renewing = option("new_classes", True)
    try:
        targets_for(model, data)
    except ArgumentError as error:
        adding = f", and {option('add_classes', True)} adds to them" * (not is_two_way(model, loss))
        raise ArgumentError(f"{error}; {renewing} replaces the model's{adding}") from None
    has_flags = task_of(loss, model.output_shape) is Task.FLAGS
    names = [folded(str(name)) for name in model.classes or ()]
    if has_flags and names and columns and names != list(map(folded, columns)):
        notes.append(
            f"the outputs {listing(classes_of(model))} learn the columns {listing(columns)}, in "
            f"that order; {renewing} would name them after the columns"
        )


def keep_spares(model: Sequential, loss: str, count: int | None) -> None:
    """Adds outputs until `count` are untaught."""
    if not count:
        return
    check_growth(model, loss, option("spare_classes"))
    model.classes = taken = classes_of(model)
    if (lacking := count - len(model.untaught)) > 0:
        model.add_classes(*spare_names(taken, lacking))


def name_negative(model: Sequential, data: Dataset) -> None:
    """If one output stands for a class, and the other has no name yet: takes that from the data."""
    is_unnamed = model.classes and model.facts.negative_class is None
    if is_unnamed and is_two_way(model, data.conventions.loss) and data.labels.ndim == 1:
        positive = name_of(classes_of(model)[0])
        others = [name for name in classes_in(data.labels) if name_of(name) != positive]
        if len(others) == 1:
            model.facts = model.facts.replace(negative_class=others[0])


def targets_for(model: Sequential, data: Dataset) -> Any:
    """`y` as a trainer of this model takes it: an array, or None if the loss needs none."""
    loss = data.conventions.loss
    task = task_of(loss, model.output_shape)
    named = task.has_classes and data.labels.ndim == 1
    return targets(data, task, classes_of(model, loss) if named else [])
