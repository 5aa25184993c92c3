"""Merge what several devices have learned into one checkpoint.

Give the checkpoint that was exported and then the devices' blobs, or give several checkpoints.
"""

from __future__ import annotations

import argparse

from packgrad import fleets
from packgrad.cli import output
from packgrad.cli.commands.inspect import show_report
from packgrad.support.console import one_line, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="FILE", nargs="+", help="a checkpoint or a blob")
    parser.add_argument(
        "--start",
        dest="model",
        metavar="FILE",
        help="the checkpoint that all began as, so that what it had learned counts once",
    )
    output.add_checkpoint(parser, "the merged checkpoint")
    parser.set_defaults(output="merged.safetensors")
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, [arguments.output])
    fleets.merge_files(arguments.data, arguments.model).save(arguments.output)
    report = fleets.inspect(arguments.output)
    if arguments.json:
        output.print_json(report)
    else:
        show(f"wrote {one_line(arguments.output)}")
        show_report(report)
