"""The options that decide which classes a model has, and matching labels to them."""

from __future__ import annotations

import argparse
import itertools
from typing import Any

from numpy.typing import NDArray

from packgrad.cli import values
from packgrad.files.opening import ModelFile, class_count, classes_of
from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.classes import classes_for, classes_in, name_of
from packgrad.data.datasets.dataset import Dataset, targets
from packgrad.data.datasets.targets import Task
from packgrad.model.sequential import Sequential
from packgrad.support.wording import listing


def add_changes(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("classes")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--new-classes",
        action="store_true",
        help="replace MODEL's classes with those of DATA; another number gets a new last layer",
    )
    either("--add-classes", action="store_true", help="keep MODEL's classes, and add those of DATA")
    add_spares(group)


def add_spares(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--spare-classes",
        type=values.count,
        metavar="N",
        help="have N outputs for classes to be taught later; until then they are never predicted",
    )


def check_growth(opened: ModelFile, option: str) -> None:
    if opened.task is not Task.CLASSES or opened.is_two_way:
        raise ArgumentError(
            f"{option} needs a classifier with one output for each class and the loss "
            f"cross_entropy, but the loss is {opened.loss}"
        )


def keep_spares(arguments: argparse.Namespace, opened: ModelFile) -> None:
    """Adds as many outputs as --spare-classes lacks."""
    if not arguments.spare_classes:
        return
    check_growth(opened, "--spare-classes")
    model = opened.model
    model.classes = taken = classes_of(model)
    free = (name for n in itertools.count(1) if (name := f"spare {n}") not in taken)
    if (lacking := arguments.spare_classes - len(model.untaught)) > 0:
        model.add_classes(*itertools.islice(free, lacking))


def admit(model: Sequential, labels: NDArray[Any]) -> list[str]:
    """Gives each unknown label a spare output, or else a new one. Returns notes on that."""
    classes, present = classes_of(model), classes_in(labels)
    new = [name for name in present if name_of(name) not in map(name_of, classes)]
    spares = [i for i in model.untaught if name_of(classes[i]) not in map(name_of, present)]
    notes = []
    for index, name in zip(spares, new, strict=False):
        notes.append(f"the new class {name!r} takes the place of {classes[index]!r}")
        classes[index] = name
    model.classes = classes
    if added := new[len(spares) :]:
        model.add_classes(*added)
        notes.append(f"the model gets an output for {listing(added)}")
    return notes


def settle(arguments: argparse.Namespace, opened: ModelFile, data: Dataset) -> None:
    """Gives the model the classes that it is to be trained on."""
    model = opened.model
    if arguments.add_classes:
        check_growth(opened, "--add-classes")
    if opened.has_classes:
        if arguments.new_classes:
            model.standardize_targets(None, None).classes = opened.record.negative = None
        if model.classes is None and not (arguments.add_classes and opened.pretrained):
            _name_outputs(opened, data, arguments.seed if arguments.new_classes else None)
    if arguments.add_classes:
        data.notes.extend(admit(model, data.labels))
        present = set(map(name_of, data.labels))
        absent = [
            name
            for index, name in enumerate(classes_of(model))
            if name_of(name) not in present and index not in model.untaught
        ]
        if absent:
            data.notes.append(
                f"DATA has no {listing(absent)}, which training will make the model forget; "
                "'packgrad teach' keeps old classes without their data"
            )
    try:
        targets_of(opened, data)
    except ArgumentError as error:
        adding = "" if opened.is_two_way else ", and --add-classes adds to them"
        raise ArgumentError(f"{error}; --new-classes replaces the model's{adding}") from None
    keep_spares(arguments, opened)


def _name_outputs(opened: ModelFile, data: Dataset, seed: int | None) -> None:
    """With a `seed`, the model gets a new head if it has another number of outputs."""
    model, listed = opened.model, data.conventions.listed_classes
    if data.labels.ndim > 1:
        names = data.conventions.label_names or listed or []
        model.classes = names if (len(set(names)),) == model.output_shape else None
    elif opened.is_two_way:
        opened.record.negative, positive = classes_for(2, data.labels, listed)
        model.classes = [positive]
        data.notes.append(f"the model's one output stands for the class {positive!r}")
    else:
        count = len(listed or classes_in(data.labels)) if seed is not None else class_count(model)
        classes = classes_for(count, data.labels, listed)
        if count == class_count(model):
            model.classes = classes
        else:
            model.replace_head(classes, seed or 0)
            data.notes.append(f"the last layer starts afresh, with {count} outputs")


def targets_of(opened: ModelFile, data: Dataset) -> Any:
    """`y` as a trainer takes it: an array, or None if the loss needs none."""
    if not opened.has_classes or data.labels.ndim > 1:
        return targets(data, opened.task, [])
    if opened.is_two_way and opened.model.classes and opened.record.negative is None:
        others = [
            name for name in classes_in(data.labels) if name_of(name) != name_of(opened.classes[1])
        ]
        opened.record.negative = others[0] if len(others) == 1 else None
    return targets(data, opened.task, opened.classes)
