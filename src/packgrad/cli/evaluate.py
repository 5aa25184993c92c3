"""Score a trained MODEL on labelled DATA."""

from __future__ import annotations

import argparse

from packgrad import SGD, Trainer
from packgrad.cli import data_options, model_options, output
from packgrad.cli.datasets.dataset import finite_outputs
from packgrad.cli.datasets.labels import classes_of
from packgrad.support.plots import plot_confusion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    data_options.add_data(parser)
    parser.add_argument(
        "--plot-confusion", metavar="FILE", help="draw the confusion matrix into a PNG, SVG or PDF"
    )
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, plots=[arguments.plot_confusion])
    opened = model_options.trained_model_for(arguments)
    output.check_confusion(arguments, opened)
    reader = data_options.reader_for(arguments, opened)
    data = data_options.read_data(arguments, reader, data_options.TEST_PARTS)
    x, y = reader.pair(data)
    finite_outputs(opened.model, data)
    result = Trainer(opened.model.freeze(), SGD(lr=0), opened.loss).evaluate(x, y)
    data_options.tell_notes(reader)
    classes = classes_of(opened.model) if reader.targets == "classes" else []
    if arguments.plot_confusion and result.confusion is not None:
        plot_confusion(result.confusion, classes, arguments.plot_confusion)
    if arguments.json:
        about = {"samples": len(x), "classes": classes or None}
        output.print_json(about | output.evaluation_json(result))
    else:
        output.show_evaluation(f"{len(x):,} samples", result, classes)
