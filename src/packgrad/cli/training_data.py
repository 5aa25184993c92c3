"""Splitting DATA for training, and fitting the model's classes and scaling to it."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.cli import anomaly_options, class_options, data_options, repeats, values
from packgrad.cli.measures import channel_statistics
from packgrad.cli.model_files import ModelFile, Record
from packgrad.core.errors import ArgumentError
from packgrad.data.columns import folded
from packgrad.data.datasets.arrays import has_part
from packgrad.data.datasets.dataset import Conventions, Dataset, joined
from packgrad.data.datasets.folders import TEST_PARTS, TRAINING_PARTS, VALIDATION_PARTS
from packgrad.data.datasets.splitting import Split, split
from packgrad.data.datasets.targets import Task
from packgrad.registry.layer import named_parameters
from packgrad.support.wording import listing
from packgrad.training.model import Sequential

#: `x`, and `y` if the loss needs targets.
Pair = tuple[NDArray[Any], Any]

_DEFAULT_SHARE = 0.2


class TrainingData(NamedTuple):
    training: Pair
    validation: Pair | None
    #: Where the validation data came from.
    source: str
    #: What later commands need to know of this data.
    record: Record
    #: Samples that are not normal, and so serve only for the last scores.
    anomalies: NDArray[np.float32] | None


def add_options(parser: argparse.ArgumentParser) -> None:
    data_options.add_data(parser)
    group = parser.add_argument_group("validation and scaling")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--validation",
        type=values.share,
        metavar="SHARE",
        help=f"hold out this part of each class; 0 for none (x_val, val/, or {_DEFAULT_SHARE})",
    )
    either(
        "--validation-data",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="validate on these files or folders",
    )
    group.add_argument(
        "--standardize",
        action=repeats.Switch,
        help="scale each channel by the training data (yes, unless MODEL has weights)",
    )
    group.add_argument(
        "--standardize-targets",
        action=repeats.Switch,
        help="likewise the targets of mse and huber; results stay in their own units",
    )
    class_options.add_changes(parser)


def training_data_for(arguments: argparse.Namespace, opened: ModelFile) -> TrainingData:
    """Reads and splits DATA, and gives the model its classes and its scaling."""
    if arguments.standardize_targets and opened.task is not Task.NUMBERS:
        raise ArgumentError("--standardize-targets belongs to --loss mse and --loss huber")
    like = data_options.conventions_for(arguments, opened)
    like.growing = arguments.new_classes or arguments.add_classes
    if arguments.new_classes:
        like.classes, like.label_names, like.class_from = (), None, None
    # The order of the files on the command line then has no bearing on the result.
    arguments.data = sorted(arguments.data)
    data = data_options.read_data(arguments, opened, TRAINING_PARTS, like)
    class_options.settle(arguments, opened, data)
    notes, like = data.notes, data.conventions
    like.classes, like.growing = opened.classes if opened.model.classes else (), False
    record = Record(habits=like.habits, class_from=like.class_from)
    if opened.task is Task.FLAGS and opened.model.classes and record.label_names:
        _note_other_columns(opened.classes, record.label_names, notes)
    held_out, source = _given_validation(arguments, opened, like)
    if held_out is not None:
        notes, like = notes + held_out.notes, held_out.conventions
    anomalies = None
    if opened.task is Task.ANOMALIES:
        data, held_out, anomalies = _set_anomalies_aside(arguments, data, held_out, notes)
        record.normal = sorted({*opened.record.normal, *anomaly_options.labels_in(data)})
    if held_out is None and arguments.validation != 0:
        data, held_out, source = _split(data, arguments.validation or _DEFAULT_SHARE, opened.task)
    _scale_inputs(arguments, opened, data, notes)
    if opened.task is Task.NUMBERS:
        _scale_targets(arguments, opened, data, notes)
    training = data.x, class_options.targets_of(opened, data)
    validation = held_out and (held_out.x, class_options.targets_of(opened, held_out))
    record.channels, record.negative = like.channels or [], opened.record.negative
    record.interleaved = like.interleaved
    record.sample_rate = None if like.sample_rate is None else float(like.sample_rate)
    data_options.tell_notes(notes)
    return TrainingData(training, validation or None, source, record, anomalies)


def _note_other_columns(classes: list[Any], columns: list[str], notes: list[str]) -> None:
    if [folded(str(name)) for name in classes] != list(map(folded, columns)):
        notes.append(
            f"the outputs {listing(classes)} learn the columns {listing(columns)}, in that order; "
            "--new-classes would name them after the columns"
        )


def _given_validation(
    arguments: argparse.Namespace, opened: ModelFile, like: Conventions
) -> tuple[Dataset | None, str]:
    read = partial(data_options.read_data, arguments, opened, like=like)
    if files := arguments.validation_data:
        parts = (*VALIDATION_PARTS, *TEST_PARTS)
        return read(parts, instead=sorted(files)), "from --validation-data"
    if arguments.validation is None and arguments.split not in VALIDATION_PARTS:
        files = [path for path in arguments.data if has_part(path, VALIDATION_PARTS)]
        if files:
            source = "its own folder" if os.path.isdir(files[0]) else "the .npz file"
            return read(VALIDATION_PARTS, instead=files), f"from {source}"
    return None, "none"


def _split(data: Dataset, share: float, task: Task) -> Split:
    if task is Task.ANOMALIES and len({names[0] for names in data.labels}) > 1:
        # The threshold should have seen every kind of normal, where each has samples to spare.
        with suppress(ArgumentError):
            return split(data, share, by_class=True)
    return split(data, share, task is not Task.ANOMALIES and data.labels.dtype == object)


def _set_anomalies_aside(
    arguments: argparse.Namespace, data: Dataset, held_out: Dataset | None, notes: list[str]
) -> tuple[Dataset, Dataset | None, NDArray[np.float32] | None]:
    """The normal training and validation data, and the samples of all the rest."""
    parts = [data] if held_out is None else [data, held_out]
    if normal := arguments.normal:
        anomaly_options.check_normal(normal, anomaly_options.labels_in(*parts))
    else:
        normal = anomaly_options.evident_normal(anomaly_options.labels_in(data), (), notes)
        if len(normal) > 1:
            notes.append(f"training on {listing(normal)} as normal; --normal picks among them")
        if held_out and not set(present := anomaly_options.labels_in(held_out)) <= set(normal):
            normal = [*normal, *anomaly_options.evident_normal(present, normal, notes)]
    kept = [part[~anomaly_options.anomalous(part, normal)] for part in parts]
    if not all(kept):
        which = "validation" if kept[0] else "training"
        raise ArgumentError(f"no {which} sample has only the normal labels, {listing(normal)}")
    rest = joined([part[anomaly_options.anomalous(part, normal)] for part in parts])
    return kept[0], None if held_out is None else kept[1], rest.x if rest else None


def _scale_inputs(
    arguments: argparse.Namespace, opened: ModelFile, data: Dataset, notes: list[str]
) -> None:
    model = opened.model
    if arguments.standardize is False:
        model.standardize(None, None)
    elif arguments.standardize or not opened.pretrained:
        model.standardize(*channel_statistics(model.features(data.x), notes))
    elif model.standardization is None:
        notes.append(
            f"{arguments.model} has weights for unscaled data; --standardize would scale it"
        )
    if opened.task is Task.ANOMALIES and model.standardization and _is_bounded(model):
        problem = (
            "the model's last layers bound its outputs, so it cannot give back standardized "
            "readings; end it with a layer that has weights, or pass --no-standardize"
        )
        if not (arguments.standardize or opened.pretrained):
            raise ArgumentError(problem)
        notes.append(problem)


def _scale_targets(
    arguments: argparse.Namespace, opened: ModelFile, data: Dataset, notes: list[str]
) -> None:
    model, wanted = opened.model, arguments.standardize_targets
    if wanted is False or data.labels.ndim == 1:  # the latter are the indices of classes
        model.standardize_targets(None, None)
    elif wanted or not (opened.pretrained or _is_bounded(model)):
        model.standardize_targets(*channel_statistics(data.labels, notes, "target"))
    elif not opened.pretrained:
        notes.append(
            "the targets stay unscaled, since the model's last layers bound its outputs; "
            "end it with a layer that has weights to have them standardized"
        )
    elif model.target_standardization is None:
        notes.append(
            f"{arguments.model} has weights for unscaled targets; --standardize-targets would "
            "scale them, and the model would have to learn them anew"
        )


def _is_bounded(model: Sequential) -> bool:
    """Whether what follows the last weights, such as a Sigmoid or a ReLU, rules out some values."""
    weighted = [index for index, layer in enumerate(model) if named_parameters([layer])]
    if not weighted or weighted[-1] == len(model) - 1:
        return False
    tail = model[weighted[-1] + 1 :]
    outputs = tail.predict([np.full(tail.input_shape, value) for value in (-8, 8)])
    return bool(outputs[0].min() > -2 or outputs[1].max() < 2)
