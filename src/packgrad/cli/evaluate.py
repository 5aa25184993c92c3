"""Score a trained MODEL on labelled DATA."""

from __future__ import annotations

import argparse

from packgrad import workflows
from packgrad.cli import anomaly_options, data_options, model_options, output
from packgrad.cli.scores import show_scores, tell_caveat
from packgrad.learning.tasks import check_outputs
from packgrad.support.plots import plot_confusion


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
    check_outputs(opened.model, opened.loss)
    anomaly_options.check(arguments, opened)
    data = data_options.read_data(arguments, opened)
    scores = workflows.evaluate(
        model_options.predictor_for(arguments, opened), data, arguments.normal
    )
    data_options.tell_notes([*data.notes, *scores.notes])
    tell_caveat(scores)
    if arguments.plot_confusion and scores.result.confusion is not None:
        plot_confusion(scores.result.confusion, scores.classes, arguments.plot_confusion)
    if arguments.json:
        output.print_json(
            {"samples": len(data), "classes": scores.classes or None} | scores.to_dict()
        )
    else:
        show_scores(scores, f"{len(data):,} samples")
