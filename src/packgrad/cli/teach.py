"""Teach MODEL new classes from a few examples, as a device would, without the old classes' data.

  packgrad train base.safetensors old/*.csv --freeze -1 --replay 10 -o factory.safetensors
  packgrad teach factory.safetensors jump.csv -o taught.safetensors

MODEL is a checkpoint with a replay store. The samples of DATA join that store, and each step then
trains on one stored example of every class. A new class takes a spare output, or gets a new one.
"""

from __future__ import annotations

import argparse

from packgrad import Trainer, workflows
from packgrad.cli import (
    data_options,
    model_options,
    output,
    values,
)
from packgrad.core.errors import ArgumentError
from packgrad.learning.tasks import classes_of
from packgrad.support.console import one_line, show, table
from packgrad.workflows.teaching import USUAL_STEPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a checkpoint of 'train --replay N'")
    parser.set_defaults(input_shape=None, loss=None)
    parser.epilog = ""
    data_options.add_data(parser)
    add = parser.add_argument
    add(
        "--steps",
        type=values.count,
        default=USUAL_STEPS,
        metavar="N",
        help="of rehearsal (%(default)s)",
    )
    add("--lr", type=float, help="learning rate (the highest of MODEL's training)")
    output.add_checkpoint(parser, "the checkpoint to write")
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, [arguments.output])
    opened = model_options.trained_model_for(arguments)
    trainer = Trainer.load(arguments.model) if "replay" in opened.parts else None
    if trainer is None or trainer.replay is None:
        raise ArgumentError(
            f"{arguments.model} has no replay store; make one with 'packgrad train MODEL DATA "
            "--freeze -1 --replay 10', on the classes that it is to keep"
        )
    reading = data_options.reading_for(arguments)
    samples, loss, notes = workflows.teach(
        trainer, arguments.data, arguments.steps, arguments.lr, **reading
    )
    trainer.save(arguments.output)
    data_options.tell_notes(notes)
    classes = classes_of(trainer.model)
    stored = trainer.replay.counts
    if arguments.json:
        about = {"output": arguments.output, "classes": classes, "samples": samples}
        memory = output.memory_json(trainer.memory)
        output.print_json(about | {"stored": stored, "loss": loss, "memory": memory})
        return
    show(
        f"{samples:,} samples offered, {arguments.steps:,} step(s), mean loss {loss:.4g}",
        output.memory_line(trainer.memory, trainer.budget),
        "",
        table(["class", "stored"], list(zip(map(one_line, classes), stored, strict=True))),
        "",
        f"the model is in {one_line(arguments.output)}",
    )
