"""Score a trained MODEL on labelled DATA.

With --hop or --events it streams each recording, and counts hits, misses and false alarms.
"""

from __future__ import annotations

import argparse

from packgrad import workflows
from packgrad.cli import anomaly_options, data_options, event_options, model_options, output
from packgrad.cli.scores import show_event_scores, show_scores, tell_caveat
from packgrad.core.errors import ArgumentError
from packgrad.files.opening import ModelFile
from packgrad.learning.learner import Learner
from packgrad.learning.tasks import check_outputs
from packgrad.support.plots import plot_confusion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    data_options.add_data(parser)
    anomaly_options.add_options(parser, training=False)
    parser.add_argument(
        "--plot-confusion", metavar="FILE", help="draw the confusion matrix into a PNG, SVG or PDF"
    )
    event_options.add_options(parser, scoring=True)
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(
        arguments, [arguments.output], [arguments.plot_confusion, arguments.plot_events]
    )
    opened = model_options.trained_model_for(arguments)
    anomaly_options.check(arguments, opened)
    if event_options.are_wanted(arguments):
        _score_events(arguments, opened)
        return
    output.check_confusion(arguments, opened)
    check_outputs(opened.model, opened.loss)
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


def _score_events(arguments: argparse.Namespace, opened: ModelFile) -> None:
    if arguments.threshold is not None and arguments.false_alarms is not None:
        raise ArgumentError("--false-alarms chooses the threshold; leave out --threshold")
    learner = Learner.load(arguments.model) if opened.learner else None
    opened = opened._replace(model=learner.model if learner else opened.model)
    event_options.apply(arguments, opened.model)
    data = data_options.read_data(arguments, opened, whole=True)
    scores = workflows.evaluate_events(
        learner or opened.model, data, arguments.false_alarms, arguments.output
    )
    data_options.tell_notes([*data.notes, *scores.notes])
    if arguments.json:
        output.print_json({"recordings": len(data)} | scores.to_dict())
    else:
        show_event_scores(scores, len(data), arguments.output)
    if arguments.false_alarms is not None and not arguments.output:
        output.tell("MODEL is unchanged; -o FILE writes it with this threshold")
    if arguments.plot_events:
        scores.plot(arguments.plot_events)
