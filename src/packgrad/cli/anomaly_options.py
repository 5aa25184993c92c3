"""The options for anomalies: which samples are normal, and where anomalies begin."""

from __future__ import annotations

import argparse

from packgrad.cli import values
from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.classes import name_of
from packgrad.files.opening import ModelFile
from packgrad.learning.tasks import Task
from packgrad.workflows.runs import USUAL_QUANTILE


def add_options(parser: argparse.ArgumentParser, training: bool) -> None:
    add = parser.add_argument_group(
        "anomalies, with a detector or --loss reconstruction"
    ).add_argument
    what = "train only on this label (all)" if training else "it is no anomaly (as in training)"
    add("--normal", action="append", type=name_of, metavar="LABEL", help=f"{what}; repeatable")
    if training:
        add(
            "--quantile",
            type=values.quantile,
            metavar="Q",
            help=f"the share of held-out scores that lie below the threshold ({USUAL_QUANTILE})",
        )


def check(arguments: argparse.Namespace, opened: ModelFile) -> None:
    for name in ("normal", "quantile"):
        if getattr(arguments, name, None) and opened.task is not Task.ANOMALIES:
            raise ArgumentError(f"--{name} belongs to --loss reconstruction and --detector")
