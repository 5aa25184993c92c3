"""Train MODEL on DATA, and write a checkpoint after every epoch.

  packgrad train model.toml wave.csv punch.csv --budget 32KiB -o gestures.safetensors

The checkpoint holds the class names and the scaling, so eval and predict take raw files.
"""

from __future__ import annotations

import argparse
import os
from typing import Any

from packgrad import Trainer
from packgrad.cli import data_options, int8_option, model_options, output
from packgrad.cli.datasets.dataset import digest
from packgrad.cli.model_files import Record, model_digest, open_model, save_with_record
from packgrad.core.errors import ArgumentError
from packgrad.support import plots
from packgrad.support.console import one_line, show
from packgrad.support.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_trainer(parser)
    data_options.add_training_data(parser)
    int8_option.add_switch(parser, "on the training data")
    output.add_checkpoint(parser, "the checkpoint to write")
    add = parser.add_argument
    add("--resume", action="store_true", help="go on from the output file, up to --epochs")
    add("--plot-loss", metavar="FILE", help="draw the loss into a PNG, SVG or PDF")
    add("--plot-confusion", metavar="FILE", help="draw the confusion matrix likewise")
    output.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(
        arguments, [arguments.output], [arguments.plot_loss, arguments.plot_confusion]
    )
    opened = model_options.tuned_model_for(arguments)
    output.check_confusion(arguments, opened)
    int8_option.check(arguments, opened)
    # A mistake in the options shows before the data is read, unless the model depends on the data.
    trainer = None if arguments.int8 else model_options.trainer_for(arguments, opened)
    data = data_options.training_data_for(arguments, opened)
    opened = int8_option.converted(arguments, opened, data.training[0])
    trainer = trainer or model_options.trainer_for(arguments, opened)
    record = Record(
        data.channels, _settings(trainer, data, arguments.batch_size), habits=data.habits
    )
    if arguments.resume:
        trainer, record = _resumed(arguments, trainer, record)
    _train(arguments, trainer, data, record)

    result = trainer.evaluate(*(data.validation or data.training))
    classes = trainer.model.classes or []
    if arguments.plot_loss:
        curves = {"training": record.losses, "validation": record.validation_losses}
        plots.plot_losses(curves, arguments.plot_loss)
    if arguments.plot_confusion and result.confusion is not None:
        plots.plot_confusion(result.confusion, classes, arguments.plot_confusion)
    samples, held_out = len(data.training[0]), len(data.validation[0]) if data.validation else 0
    if arguments.json:
        output.print_json(
            {
                "output": arguments.output,
                "epochs": trainer.epoch,
                "classes": trainer.model.classes,
                "samples": {"training": samples, "validation": held_out},
                "memory": output.memory_json(trainer.memory),
                "loss": record.losses,
                "validation_loss": record.validation_losses,
                "validation": output.evaluation_json(result) if data.validation else None,
            }
        )
        return
    show(
        f"{trainer.epoch} epoch(s) on {samples:,} samples, last loss {record.losses[-1]:.4g}",
        output.memory_line(trainer.memory, trainer.budget),
    )
    scored = f"validation on {held_out:,} samples, {data.source}" if held_out else "training data"
    output.show_evaluation(scored, result, classes)
    show("", f"the model is in {one_line(arguments.output)}")


def _train(
    arguments: argparse.Namespace, trainer: Trainer, data: data_options.TrainingData, record: Record
) -> None:
    remaining = max(0, arguments.epochs - trainer.epoch)
    with progress_bar(remaining, "training", False if arguments.json else None) as advance:
        for _ in range(remaining):
            history = trainer.fit(
                *data.training, 1, arguments.batch_size, data.validation, progress=False
            )
            record.losses += history.loss
            record.validation_losses += [result.loss for result in history.validation]
            save_with_record(trainer, record, arguments.output)
            advance(1, f"epoch {trainer.epoch}/{arguments.epochs}, loss {history.loss[0]:.4g}")


def _settings(trainer: Trainer, data: data_options.TrainingData, batch_size: int) -> dict[str, Any]:
    """All that decides the bytes of a run, under the names that a refusal to resume uses."""
    return {
        "the data": digest(*data.training, *(data.validation or ())),
        "the model": model_digest(trainer.model),
        "the optimizer": repr(trainer.optimizer),
        "--loss": trainer.loss,
        "--batch-size": batch_size,
        "--micro-batch": trainer.micro_batch,
        "--seed": trainer.seed,
        "--budget": trainer.budget,
        # Older checkpoints do not name it, which reads as None.
        "--online": trainer.online or None,
    }


def _resumed(
    arguments: argparse.Namespace, fresh: Trainer, record: Record
) -> tuple[Trainer, Record]:
    path = arguments.output
    if not os.path.exists(path):
        output.tell(f"there is no {path} to resume yet, so training starts at the first epoch")
        return fresh, record
    earlier = open_model(path, fresh.model.input_shape).record
    if not earlier.settings or not earlier.losses:
        raise ArgumentError(
            f"cannot resume {path}: 'packgrad train' did not write it; to train it further, give "
            "it as MODEL"
        )
    if changed := [key for key, now in record.settings.items() if earlier.settings.get(key) != now]:
        raise ArgumentError(
            f"cannot resume {path}: {' and '.join(changed)} changed; repeat the first command with "
            "--resume, or give the checkpoint as MODEL to train it further in another way"
        )
    trainer = Trainer.load(path)
    if trainer.epoch >= arguments.epochs:
        output.tell(f"{path} already has {trainer.epoch} epochs; raise --epochs to go on")
    earlier.habits = record.habits
    return trainer, earlier
