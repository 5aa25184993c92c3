"""Print what a trained MODEL makes of each sample in DATA.

Each line has the file, the sample's first row in its data (from 0), the class and its probability,
with tabs between them. A model that fits numbers gives its outputs, one with many labels gives
the probability of each, and one for anomalies gives a score and a verdict.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad import SGD, Sequential, Trainer
from packgrad.cli import data_options, model_options, output
from packgrad.data.preparing.scaling import finite_outputs
from packgrad.files.opening import ModelFile
from packgrad.data.datasets.folders import TEST_PARTS
from packgrad.data.datasets.targets import Task
from packgrad.model.probabilities import probabilities_of, softmax_of
from packgrad.support.console import spreadsheet_cell

#: For each key of the JSON, a value for each sample.
Columns = dict[str, Any]
Floats = NDArray[np.float32]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    data_options.add_data(parser)
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    opened = model_options.trained_model_for(arguments)
    model = opened.model
    data = data_options.read_data(arguments, opened, TEST_PARTS, labelled=False)
    outputs = finite_outputs(model, data)
    if opened.task is Task.ANOMALIES:
        found = _verdicts(opened, data.x, data.notes)
    else:
        found = _classes(opened, data.x, outputs) | {"outputs": outputs.tolist()}
    data_options.tell_notes(data.notes)
    place = {"file": data.files.tolist(), "row": data.starts.tolist()}
    if arguments.json:
        columns = place | found
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        classes = opened.classes if opened.is_two_way else model.classes
        output.print_json({"classes": classes, "predictions": rows})
        return
    header, cells = _printed(opened, found, outputs)
    print(*map(spreadsheet_cell, (*place, *header)), sep="\t")
    for file, start, own in zip(*place.values(), cells, strict=True):
        print(*map(spreadsheet_cell, (file, start, *own)), sep="\t")


def _verdicts(opened: ModelFile, x: Floats, notes: list[str]) -> Columns:
    scores = Trainer(opened.model.freeze(), SGD(lr=0), opened.loss).score(x)
    if (threshold := opened.model.threshold) is None:
        notes.append("the model has no threshold for verdicts; 'packgrad train' sets one")
        return {"score": scores.tolist()}
    verdicts = np.where(scores > threshold, "anomaly", "normal")
    return {"score": scores.tolist(), "verdict": verdicts.tolist()}


def _classes(opened: ModelFile, x: Floats, outputs: Floats) -> Columns:
    model = opened.model
    if opened.task is Task.NUMBERS or len(model.output_shape) > 1:
        return {}
    if opened.task is Task.FLAGS:
        shares = _chances(model, outputs)
        labels = [list(itertools.compress(opened.classes, row > 0.5)) for row in shares]
        return {"labels": labels, "probabilities": shares.tolist()}
    if opened.is_two_way:
        shares = np.hstack([1 - (positive := _chances(model, outputs)), positive])
    elif model.output_shape[0] > 1:
        shares = _probabilities(model, x, outputs)
    else:
        return {}
    classes = opened.classes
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


def _printed(
    opened: ModelFile, found: Columns, outputs: Floats
) -> tuple[Sequence[object], Iterable[Iterable[object]]]:
    """The header, and each sample's cells."""
    if "score" in found:
        shortened = found | {"score": np.float32(found["score"])}
        return list(found), zip(*shortened.values(), strict=True)
    if "class" in found:
        shares = (f"{share:.3f}" for share in found["probability"])
        return ["class", "probability"], zip(found["class"], shares, strict=True)
    if "labels" in found:
        return opened.classes, ([f"{share:.3f}" for share in row] for row in found["probabilities"])
    names = opened.record.label_names or []
    return names if len(names) == outputs[0].size else ["outputs"], map(np.ravel, outputs)
