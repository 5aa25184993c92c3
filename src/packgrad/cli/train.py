"""Train MODEL on DATA, and write a checkpoint after every epoch.

  packgrad train model.toml wave.csv punch.csv --budget 32KiB -o gestures.safetensors
  packgrad train model.toml oven.csv --loss mse --label temperature
  packgrad train autoencoder.toml pump.csv --loss reconstruction

The checkpoint holds the class names and the scaling, so eval and predict take raw files.
"""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from typing import Any

import numpy as np

from packgrad import Trainer
from packgrad.cli import (
    anomaly_options,
    int8_option,
    learning_options,
    model_options,
    output,
)
from packgrad.data.preparing.scaling import digest
from packgrad.files.opening import ModelFile, Record, model_digest, open_model, save_with_record
from packgrad.cli.scores import scores_of
from packgrad.data.preparing.preparation import Pair, TrainingData
from packgrad.core.errors import ArgumentError
from packgrad.data.preparing import preparation as training_data
from packgrad.data.datasets.targets import Task
from packgrad.support import plots
from packgrad.support.console import one_line, show
from packgrad.support.progress import progress_bar

_NEED_DATA = ("int8", "new_classes", "add_classes", "spare_classes", "class_weight", "replay")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_trainer(parser)
    training_data.add_options(parser)
    anomaly_options.add_options(parser, training=True)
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
    anomaly_options.check(arguments, opened)
    model_options.check_outputs(opened)
    if arguments.standardize_targets is None and _resumes_an_older_run(arguments, opened):
        arguments.standardize_targets = False
    # A mistake in the options shows before the data is read, where that is possible.
    trainer = (
        None if _needs_data(arguments, opened) else model_options.trainer_for(arguments, opened)
    )
    data = training_data.training_data_for(arguments, opened)
    opened = int8_option.converted(arguments, opened, data.training[0])
    trainer = trainer or model_options.trainer_for(arguments, opened)
    record = replace(data.record, settings=_settings(arguments, trainer, data))
    if trainer.replay is not None:
        learning_options.remember(trainer, *data.training)
        learning_options.tell_if_incomplete(trainer)
    if opened.task is Task.ANOMALIES:
        _warn_of_a_rough_threshold(arguments, data)
    if arguments.resume:
        trainer, record = _resumed(arguments, trainer, record)
    _train(arguments, trainer, data, record)

    opened = opened._replace(model=trainer.model, record=record)
    scores = scores_of(trainer, opened, *_scored(data))
    scores.tell_caveat()
    if arguments.plot_loss:
        curves = {"training": record.losses, "validation": record.validation_losses}
        plots.plot_losses(curves, arguments.plot_loss)
    if arguments.plot_confusion and scores.result.confusion is not None:
        plots.plot_confusion(scores.result.confusion, scores.classes, arguments.plot_confusion)
    samples, held_out = len(data.training[0]), len(data.validation[0]) if data.validation else 0
    if arguments.json:
        output.print_json(
            {
                "output": arguments.output,
                "epochs": trainer.epoch,
                "classes": opened.classes if opened.is_two_way else trainer.model.classes,
                "samples": {"training": samples, "validation": held_out},
                "memory": output.memory_json(trainer.memory),
                "loss": record.losses,
                "validation_loss": record.validation_losses,
                "validation": scores.json() if data.validation else None,
                "threshold": trainer.model.threshold,
            }
        )
        return
    show(
        f"{trainer.epoch} epoch(s) on {samples:,} samples, last loss {record.losses[-1]:.4g}",
        output.memory_line(trainer.memory, trainer.budget),
    )
    scored = f"validation on {held_out:,} samples, {data.source}" if held_out else "training data"
    if data.anomalies is not None:
        scored += f", and {len(data.anomalies):,} anomalies"
    scores.show(scored)
    show("", f"the model is in {one_line(arguments.output)}")


def _needs_data(arguments: argparse.Namespace, opened: ModelFile) -> bool:
    """Whether the trainer depends on the data. AdamW's usual rate goes by the targets' scaling."""
    by_targets = opened.task is Task.NUMBERS and arguments.optimizer == "adamw"
    return by_targets or opened.has_replay or any(getattr(arguments, name) for name in _NEED_DATA)


def _scored(data: TrainingData) -> Pair:
    x, y = data.validation or data.training
    if data.anomalies is None:
        return x, y
    return np.concatenate([x, data.anomalies]), np.repeat([0, 1], [len(x), len(data.anomalies)])


def _quantile(arguments: argparse.Namespace) -> float:
    return float(arguments.quantile or anomaly_options.USUAL_QUANTILE)


def _warn_of_a_rough_threshold(arguments: argparse.Namespace, data: TrainingData) -> None:
    if data.validation is None:
        output.tell("with nothing held out, the threshold comes from training data, and is too low")
    elif (count := len(data.validation[0])) < 1 / (1 - min(_quantile(arguments), 0.99)) - 1:
        output.tell(
            f"the threshold rests on only {count} held-out samples, so expect about 1 false alarm "
            f"in {count + 1}; more data would make it surer"
        )


def _train(
    arguments: argparse.Namespace, trainer: Trainer, data: TrainingData, record: Record
) -> None:
    (x, y), validation = data.training, data.validation
    held_out = validation[0] if validation else None
    remaining = max(0, arguments.epochs - trainer.epoch)
    with progress_bar(remaining, "training", False if arguments.json else None) as advance:
        for _ in range(remaining):
            history = trainer.fit(
                x, y, 1, arguments.batch_size, held_out if y is None else validation, progress=False
            )
            if y is None:
                trainer.calibrate(x if held_out is None else held_out, _quantile(arguments))
            record.losses += history.loss
            record.validation_losses += [result.loss for result in history.validation]
            save_with_record(trainer, record, arguments.output)
            advance(1, f"epoch {trainer.epoch}/{arguments.epochs}, loss {history.loss[0]:.4g}")


def _settings(
    arguments: argparse.Namespace, trainer: Trainer, data: TrainingData
) -> dict[str, Any]:
    """All that decides the bytes of a run, under the names that a refusal to resume uses."""
    arrays = (*data.training, *(data.validation or ()))
    return {
        "the data": digest(*(array for array in arrays if array is not None)),
        "the model": model_digest(trainer.model),
        "the optimizer": repr(trainer.optimizer),
        "--loss": trainer.loss,
        "--batch-size": arguments.batch_size,
        "--micro-batch": trainer.micro_batch,
        "--seed": trainer.seed,
        "--budget": trainer.budget,
        # Older checkpoints do not name these, which reads as None.
        "--online": trainer.online or None,
        "--class-weight": arguments.class_weight and repr(trainer.class_weight),
        "--label-smoothing": trainer.label_smoothing or None,
        "--replay": trainer.replay and repr(trainer.replay),
        "--quantile": _quantile(arguments) if data.training[1] is None else None,
    }


def _resumes_an_older_run(arguments: argparse.Namespace, opened: ModelFile) -> bool:
    """The first release scaled no targets. Its settings lack the keys that came later."""
    if not (arguments.resume and opened.task is Task.NUMBERS and os.path.exists(arguments.output)):
        return False
    return "--online" not in open_model(arguments.output, opened.model.input_shape).record.settings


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
    # Its own settings stay, since they tell a run that the first release began.
    kept = ("settings", "losses", "validation_losses")
    return trainer, replace(record, **{name: getattr(earlier, name) for name in kept})
