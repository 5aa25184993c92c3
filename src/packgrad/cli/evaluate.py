"""Score a trained MODEL on labelled DATA."""

from __future__ import annotations

import argparse
from typing import Any

from numpy.typing import NDArray

from packgrad import SGD, Trainer
from packgrad.cli import anomaly_options, class_options, data_options, model_options, output
from packgrad.data.preparing.scaling import finite_outputs
from packgrad.cli.scores import scores_of
from packgrad.data.datasets.dataset import Dataset
from packgrad.data.datasets.folders import TEST_PARTS
from packgrad.data.datasets.targets import Task
from packgrad.support.plots import plot_confusion
from packgrad.support.wording import listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    data_options.add_data(parser)
    anomaly_options.add_options(parser, training=False)
    parser.add_argument(
        "--plot-confusion", metavar="FILE", help="draw the confusion matrix into a PNG, SVG or PDF"
    )
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, plots=[arguments.plot_confusion])
    opened = model_options.trained_model_for(arguments)
    output.check_confusion(arguments, opened)
    model_options.check_outputs(opened)
    anomaly_options.check(arguments, opened)
    data = data_options.read_data(arguments, opened, TEST_PARTS)
    y = class_options.targets_of(opened, data)
    if opened.task is Task.ANOMALIES:
        y = _anomalous(arguments, opened.record.normal, data)
    finite_outputs(opened.model, data)
    scores = scores_of(Trainer(opened.model.freeze(), SGD(lr=0), opened.loss), opened, data.x, y)
    data_options.tell_notes(data.notes)
    scores.tell_caveat()
    if arguments.plot_confusion and scores.result.confusion is not None:
        plot_confusion(scores.result.confusion, scores.classes, arguments.plot_confusion)
    if arguments.json:
        output.print_json({"samples": len(data), "classes": scores.classes or None} | scores.json())
    else:
        scores.show(f"{len(data):,} samples")


def _anomalous(
    arguments: argparse.Namespace, trained: list[str], data: Dataset
) -> NDArray[Any] | None:
    """Which samples are anomalies, if the labels tell."""
    present = anomaly_options.labels_in(data)
    anomaly_options.check_normal(arguments.normal or (), present)
    normal = arguments.normal or anomaly_options.evident_normal(present, trained, data.notes)
    if (y := anomaly_options.anomalous(data, normal)).any() and not y.all():
        return y.astype(int)
    data.notes.append(
        "the area under the ROC curve needs normal samples and anomalies; --normal says which of "
        f"the labels ({listing(present)}) are normal"
    )
    return None
