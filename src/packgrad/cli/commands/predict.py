"""Print what a trained MODEL makes of each sample in DATA.

Each line has the file, the sample's first row in its data (from 0), the class and its probability,
with tabs between them. A model that fits numbers gives its outputs, one with many labels gives
the probability of each, and one for anomalies gives a score and a verdict. A teachable model
that has set its threshold also says whether the sample is of an unknown class.

With --hop or --events it streams each recording, and prints a line for each event: the rows and
the seconds up to it, its class and its mean score.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence

import numpy as np

from packgrad import workflows
from packgrad.cli import data_options, event_options, model_options, output
from packgrad.files.opening import ModelFile
from packgrad.learning.learner import Learner
from packgrad.learning.tasks import classes_of
from packgrad.model.sequential import Sequential
from packgrad.support.console import spreadsheet_cell
from packgrad.workflows.predicting import Columns, notes_on_readiness

_ROUNDED = ("seconds", "score")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    data_options.add_data(parser)
    event_options.add_options(parser, scoring=False)
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    opened = model_options.trained_model_for(arguments)
    predictor = model_options.predictor_for(arguments, opened)
    if event_options.are_wanted(arguments):
        _print_events(arguments, opened, predictor)
        return
    data = data_options.read_data(arguments, opened, labelled=False)
    found = workflows.predict(predictor, data)
    data_options.tell_notes([*data.notes, *notes_on_readiness(predictor)])
    if "score" in found and "verdict" not in found and not opened.takes_lessons:
        output.tell("the model has no threshold for verdicts; 'packgrad train' sets one")
    if arguments.json:
        classes = output.classes_json(opened.model, opened.loss)
        output.print_json({"classes": classes, "predictions": _rows(found)})
        return
    place = {name: found.pop(name) for name in ("file", "row")}
    header, cells = _printed(opened, found)
    print(*map(spreadsheet_cell, (*place, *header)), sep="\t")
    for file, start, own in zip(*place.values(), cells, strict=True):
        print(*map(spreadsheet_cell, (file, start, *own)), sep="\t")


def _print_events(
    arguments: argparse.Namespace, opened: ModelFile, predictor: Sequential | Learner
) -> None:
    if isinstance(predictor, Learner):
        opened = opened._replace(model=predictor.model)
    event_options.apply(arguments, opened.model)
    data = data_options.read_data(arguments, opened, labelled=False, whole=True)
    found, notes = workflows.find_events(predictor, data)
    data_options.tell_notes([*data.notes, *notes])
    if arguments.json:
        output.print_json({"events": _rows(found)})
        return
    print(*found, sep="\t")
    for event in _rows(found):
        event |= {name: "" if event[name] is None else f"{event[name]:.3f}" for name in _ROUNDED}
        print(*map(spreadsheet_cell, event.values()), sep="\t")


def _rows(found: Columns) -> list[Columns]:
    return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def _printed(
    opened: ModelFile, found: Columns
) -> tuple[Sequence[object], Iterable[Iterable[object]]]:
    """The header, and each sample's cells."""
    if "class" in found:
        shares = [f"{share:.3f}" for share in found["probability"]]
        shown = {"class": found["class"], "probability": shares}
        if "unknown" in found:
            shown["unknown"] = ["yes" if unknown else "no" for unknown in found["unknown"]]
        return list(shown), zip(*shown.values(), strict=True)
    if "score" in found:
        shortened = found | {"score": np.float32(found["score"])}
        return list(found), zip(*shortened.values(), strict=True)
    if "labels" in found:
        rows = ([f"{share:.3f}" for share in row] for row in found["probabilities"])
        return classes_of(opened.model), rows
    names = opened.model.facts.label_names or []
    outputs = np.array(found["outputs"], np.float32)
    return names if len(names) == outputs[0].size else ["outputs"], map(np.ravel, outputs)
