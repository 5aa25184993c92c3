"""Show what a device's blob, a dump of its log of lessons, or a checkpoint holds."""

from __future__ import annotations

import argparse
from typing import Any

from packgrad import fleets
from packgrad.cli import output
from packgrad.support.console import one_line, show, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a blob, a log of lessons or a checkpoint")
    parser.add_argument(
        "--model",
        metavar="FILE",
        help="the checkpoint that was exported, with which a blob tells what the device learned",
    )
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    report = fleets.inspect(arguments.file, arguments.model)
    if arguments.json:
        output.print_json(report)
    else:
        show_report(report)


def show_report(report: dict[str, Any]) -> None:
    facts = {key.replace("_", " "): value for key, value in report.items() if key != "classes"}
    show(*(f"{key}: {_worded(value)}" for key, value in facts.items()))
    if classes := report.get("classes"):
        columns = [key for key in classes[0] if key != "name"]
        rows = [[one_line(row["name"]), *(_worded(row[key]) for key in columns)] for row in classes]
        show("", table(["class", *columns], rows))


def _worded(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
    return "none" if value is None else one_line(value)
