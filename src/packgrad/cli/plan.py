"""Show how much memory training MODEL takes, without any data."""

from __future__ import annotations

import argparse

from packgrad.cli import int8_option, model_options, output
from packgrad.graph.memory import Memory, account
from packgrad.graph.plan import Plan
from packgrad.support.console import show
from packgrad.training.budget import Setup, check_budget
from packgrad.training.losses import LOSSES
from packgrad.training.model import random_samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_trainer(parser)
    int8_option.add_switch(parser, "on random samples")
    parser.add_argument("--plot", metavar="FILE", help="draw the arena into a PNG, SVG or PDF")
    output.add_json(parser)


def _memory(arguments: argparse.Namespace) -> Memory:
    """What a trainer would report. Making one would allocate all that is counted here."""
    opened = model_options.tuned_model_for(arguments, weights=arguments.int8)
    if arguments.int8:
        int8_option.check(arguments, opened, needs_weights=False)
        x, _ = random_samples(opened.model, LOSSES[opened.loss], 8, arguments.seed)
        opened = int8_option.converted(arguments, opened, x)
    optimizer = model_options.optimizer_for(arguments)
    setup = Setup(
        opened.model, optimizer, LOSSES[opened.loss], arguments.micro_batch, arguments.online
    )
    graph = setup.graph()
    if arguments.budget is not None:
        check_budget(graph, arguments.budget, setup)
    return account(Plan(graph), arguments.budget)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, plots=[arguments.plot])
    memory = _memory(arguments)
    if arguments.plot:
        memory.plot(arguments.plot)
    if arguments.json:
        layers = [layer._asdict() for layer in memory.layers]
        rest = {"budget": arguments.budget, "peak": memory.peak, "layers": layers}
        rest["levers"] = memory.levers
        output.print_json(output.memory_json(memory) | rest)
    else:
        show(memory, "", output.memory_line(memory, arguments.budget))
