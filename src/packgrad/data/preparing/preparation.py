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
from packgrad.data.preparing.scaling import channel_statistics
from packgrad.files.opening import ModelFile, Record
from packgrad.core.errors import ArgumentError
from packgrad.data.columns import folded
from packgrad.data.datasets.arrays import has_part
from packgrad.data.datasets.dataset import Conventions, Dataset, joined
from packgrad.data.datasets.folders import TEST_PARTS, TRAINING_PARTS, VALIDATION_PARTS
from packgrad.data.datasets.splitting import Split, split
from packgrad.data.datasets.targets import Task
from packgrad.model.graphs import before_standardization
from packgrad.model.sequential import Sequential
from packgrad.registry.layer import named_parameters
from packgrad.support.outliers import wild_readings
from packgrad.support.wording import listing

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
    record = Record(column_mapping=like.column_mapping, class_from=like.class_from)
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
    _settle_channel_axis(opened.model, like)
    _scale_inputs(arguments, opened, data, notes)
    if opened.task is Task.NUMBERS:
        _scale_targets(arguments, opened, data, notes)
    training = data.x, class_options.targets_of(opened, data)
    validation = held_out and (held_out.x, class_options.targets_of(opened, held_out))
    record.channels, record.negative = like.channels or [], opened.record.negative
    record.interleaved = like.turned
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


def _settle_channel_axis(model: Sequential, like: Conventions) -> None:
    """Where a table's columns went is surer than what the layers suggest."""
    model.channel_axis = model.channel_axis if like.channel_axis is None else like.channel_axis


def _scaled_axis(model: Sequential) -> int:
    """Keras takes a signal for an image with one channel, [rows, sensors, 1]."""
    shape, axis = model.input_shape, model.channel_axis
    if before_standardization(model.layers):
        return 0
    return 1 if axis == 2 and shape[2:] == (1,) and 1 < shape[1] <= shape[0] / 2 else axis


def _statistics(x: NDArray[Any], axis: int, notes: list[str], kind: str) -> list[NDArray[Any]]:
    """The mean and std along one axis of a sample, shaped to lie along it."""
    found = channel_statistics(np.moveaxis(x, 1 + axis, 1), notes, kind)
    return [_along(values, axis, x) for values in found]


def _along(values: NDArray[Any], axis: int, x: NDArray[Any]) -> NDArray[Any]:
    return values.reshape([-1 if own == axis else 1 for own in range(x.ndim - 1)])


def _scale_inputs(
    arguments: argparse.Namespace, opened: ModelFile, data: Dataset, notes: list[str]
) -> None:
    model = opened.model
    if arguments.standardize is False:
        model.standardize(None, None)
    elif arguments.standardize or not opened.pretrained:
        features = model.features(data.x)
        model.standardize(*_statistics(features, _scaled_axis(model), notes, "channel"))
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
    elif wanted or not opened.pretrained:
        model.standardize_targets(None, None)  # so that the last layers show their own bounds
        axis = model.output_channel_axis
        if not _is_bounded(model):
            model.standardize_targets(*_statistics(data.labels, axis, notes, "target"))
        elif scaling := _into_bounds(data.labels, axis, _ending(model)):
            if not opened.pretrained:
                _start_mid_range(model)
            model.standardize_targets(*scaling)
        else:
            notes.append(
                "the targets stay unscaled, since the model's last layers bound its outputs"
            )
    elif model.target_standardization is None:
        notes.append(
            f"{arguments.model} has weights for unscaled targets; --standardize-targets would "
            "scale them, and the model would have to learn them anew"
        )


def _ending(model: Sequential) -> Sequential:
    """What follows the last weights."""
    parameters = [named_parameters([layer]).values() for layer in model]
    weighted = [index for index, own in enumerate(parameters) if any(not p.statistic for p in own)]
    return model[weighted[-1] + 1 if weighted else len(model) :]


def _outputs_between(ending: Sequential, limit: float) -> tuple[float, float]:
    outputs = ending.predict([np.full(ending.input_shape, value) for value in (-limit, 0, limit)])
    return float(outputs.min()), float(outputs.max())


def _is_bounded(model: Sequential) -> bool:
    """Whether its ending, such as a Sigmoid or a ReLU, rules out some values."""
    low, high = _outputs_between(_ending(model), 8)
    return low > -2 or high < 2


def _start_mid_range(model: Sequential) -> None:
    """An output that starts below a final ReLU's threshold would never learn."""
    ending, shifts = _ending(model), np.linspace(-2, 2, 9)
    outputs = [ending.predict(np.full((1, *ending.input_shape), each)).mean() for each in shifts]
    distances = np.abs(np.array(outputs) - np.mean(_outputs_between(ending, 2)))
    if (bias := model[-len(ending) - 1].parameters().get("bias")) is not None:
        bias.value = bias.value.numpy() + shifts[distances.argmin()]


def _into_bounds(y: NDArray[Any], axis: int, ending: Sequential) -> list[NDArray[Any]]:
    """A scaling that brings targets within reach of a bounded ending. Empty if they are already."""
    by_channel = np.moveaxis(y, 1 + axis, 1)
    usual = np.ma.masked_array(by_channel, wild_readings(by_channel), np.float64)
    rows = usual.swapaxes(0, 1).reshape(usual.shape[1], -1)
    least, most = rows.min(axis=1).data, rows.max(axis=1).data
    (bottom, top), (low, high) = _outputs_between(ending, 20), _outputs_between(ending, 2)
    if low == high or (bottom - 1e-6 <= least.min() and most.max() <= top + 1e-6):
        return []
    # Later targets may lie a little further out, but those that are never negative stay so.
    margin = np.where(most > least, (most - least) / 4, 1)
    least = np.where(least < 0, least - margin, np.maximum(least - margin, 0))
    std = (most + margin - least) / (high - low)
    return [_along(values, axis, y) for values in (least - low * std, std)]
