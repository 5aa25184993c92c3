"""Show how much memory training MODEL takes, without any data."""

from __future__ import annotations

import argparse

from packgrad.cli import (
    int8_option,
    learning_options,
    model_options,
    output,
    prototype_options,
    training_data,
)
from packgrad.data.preparing.outputs import keep_spares
from packgrad.files.opening import ModelFile
from packgrad.graph.planning.memory import Memory, account
from packgrad.graph.planning.plan import Plan
from packgrad.learning.random_samples import random_samples
from packgrad.model.int8.conversion import to_int8
from packgrad.model.losses import LOSSES, loss_named
from packgrad.support.console import show
from packgrad.training.budget import check_budget
from packgrad.training.setup import Setup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_trainer(parser)
    training_data.add_spares(parser)
    int8_option.add_switch(parser, "on random samples")
    parser.add_argument("--plot", metavar="FILE", help="draw the arena into a PNG, SVG or PDF")
    output.add_json(parser)


def _memory(arguments: argparse.Namespace, opened: ModelFile) -> Memory:
    """What a trainer would report. Making one would allocate all that is counted here."""
    opened = model_options.tuned(arguments, opened)
    if arguments.int8:
        int8_option.check(arguments, opened, needs_weights=False)
        x, _ = random_samples(opened.model, LOSSES[opened.loss], 8, arguments.seed)
        opened = opened._replace(model=to_int8(opened.model, x, check=False))
    optimizer = model_options.optimizer_for(arguments, opened)
    model_options.tell_of_outputs(opened)
    keep_spares(opened.model, opened.loss, arguments.spare_classes)
    # The weights of classes take the same room, whichever classes they name.
    weighted = bool(arguments.class_weight)
    replay = learning_options.replay_for(arguments, opened)
    loss = loss_named(opened.loss, weighted, arguments.label_smoothing or 0)
    extras = [replay] if replay else []
    setup = Setup(opened.model, optimizer, loss, arguments.micro_batch, arguments.online, extras)
    graph = setup.graph()
    if arguments.budget is not None:
        check_budget(graph, arguments.budget, setup)
    return account(Plan(graph), arguments.budget)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, plots=[arguments.plot])
    opened = model_options.model_for(arguments, arguments.int8 or bool(arguments.spare_classes))
    if opened.takes_lessons:
        learner = prototype_options.saved_learner(arguments, opened)
        memory, budget, subject = learner.memory, learner.budget, "the firmware"
    else:
        memory, budget, subject = _memory(arguments, opened), arguments.budget, "training"
    if arguments.plot:
        memory.plot(arguments.plot)
    if arguments.json:
        layers = [layer._asdict() for layer in memory.layers]
        rest = {"budget": budget, "peak": memory.peak, "layers": layers, "levers": memory.levers}
        output.print_json(output.memory_json(memory) | rest)
    else:
        show(memory, "", output.memory_line(memory, budget, subject))
