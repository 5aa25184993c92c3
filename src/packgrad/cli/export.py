"""Write MODEL's training step into FOLDER as portable C.

A checkpoint from 'packgrad train' or 'search' goes on exactly where it stopped, with its own
optimizer and state. If you change a precision, freezing, loss or optimizer option from its default,
or MODEL has no trainer, a new trainer is made from the options.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from packgrad import Trainer
from packgrad.cli import model_options, output
from packgrad.core.errors import ArgumentError
from packgrad.tables import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model(parser)
    parser.add_argument("folder", metavar="FOLDER", help="made if it does not exist")
    model_options.add_tuning(parser)
    model_options.add_budget(parser)
    parser.add_argument("--prefix", default="packgrad", help="of all C names (%(default)s)")
    output.add_json(parser)


def _changes_training(arguments: argparse.Namespace) -> bool:
    tuning = argparse.ArgumentParser()
    model_options.add_tuning(tuning)
    defaults = vars(tuning.parse_args([])) | {"loss": None}
    return any(getattr(arguments, name) != default for name, default in defaults.items())


def _trainer(arguments: argparse.Namespace) -> Trainer:
    opened = model_options.tuned_model_for(arguments)
    if opened.has_trainer and not _changes_training(arguments):
        saved = Trainer.load(arguments.model)
        return saved._copy_with(1, saved.budget if arguments.budget is None else arguments.budget)
    if opened.has_trainer:
        output.tell("the options make a new trainer, so the checkpoint's optimizer is not used")
    optimizer = model_options.optimizer_for(arguments)
    return Trainer(opened.model, optimizer, opened.loss, 1, arguments.seed, arguments.budget)


def run(arguments: argparse.Namespace) -> None:
    from packgrad.export.firmware import exported_files, write_files

    trainer, folder = _trainer(arguments), Path(arguments.folder)
    files = exported_files(trainer, arguments.prefix)
    if any(
        (folder / name).exists() and (folder / name).samefile(arguments.model) for name in files
    ):
        raise ArgumentError(f"the export would overwrite the input {arguments.model}")
    write_files(folder, files, arguments.prefix)
    if arguments.json:
        output.print_json(output.memory_json(trainer.memory) | {"files": sorted(files)})
    else:
        line = output.memory_line(trainer.memory, trainer.budget)
        show(f"wrote {folder / arguments.prefix}_model.c, with {trainer.optimizer}; {line}")
