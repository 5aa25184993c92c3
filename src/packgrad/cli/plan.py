"""Show how much memory training MODEL takes, without any data."""

from __future__ import annotations

import argparse

from packgrad.cli import model_options, output
from packgrad.support.console import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_trainer(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the arena into a PNG, SVG or PDF")
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, plots=[arguments.plot])
    memory = model_options.trainer_for(arguments).memory
    if arguments.plot:
        memory.plot(arguments.plot)
    if arguments.json:
        layers = [layer._asdict() for layer in memory.layers]
        rest = {"budget": arguments.budget, "peak": memory.peak, "layers": layers}
        output.print_json(output.memory_json(memory) | rest)
    else:
        show(memory, "", output.memory_line(memory, arguments.budget))
