"""Train MODEL on DATA, and write a checkpoint after every epoch.

  packgrad train model.toml wave.csv punch.csv --budget 32KiB -o gestures.safetensors
  packgrad train model.toml oven.csv --loss mse --label temperature
  packgrad train autoencoder.toml pump.csv --loss reconstruction

The checkpoint holds the class names and the scaling, so eval and predict take raw files.
"""

from __future__ import annotations

import argparse

from packgrad import workflows
from packgrad.cli import (
    anomaly_options,
    int8_option,
    model_options,
    output,
    training_data,
)
from packgrad.cli.scores import show_scores, tell_caveat
from packgrad.files.opening import ModelFile
from packgrad.learning.tasks import Task, check_outputs
from packgrad.support import plots
from packgrad.support.console import one_line, show
from packgrad.workflows.runs import USUAL_QUANTILE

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
    check_outputs(opened.model, opened.loss)
    if not _needs_data(arguments, opened):  # A mistake in the options then shows at once.
        model_options.trainer_for(arguments, opened._replace(model=opened.model.copy()))
    data = training_data.prepared_for(arguments, opened)
    trainer = model_options.trainer_for(arguments, opened._replace(model=data.model))
    losses, validation_losses, scores = workflows.train(
        trainer,
        data,
        arguments.output,
        arguments.epochs,
        arguments.batch_size,
        resume=arguments.resume,
        quantile=arguments.quantile or USUAL_QUANTILE,
        progress=False if arguments.json else None,
        tell=output.tell,
    )
    tell_caveat(scores)
    if arguments.plot_loss:
        curves = {"training": losses, "validation": validation_losses}
        plots.plot_losses(curves, arguments.plot_loss)
    if arguments.plot_confusion and scores.result.confusion is not None:
        plots.plot_confusion(scores.result.confusion, scores.classes, arguments.plot_confusion)
    samples, held_out = len(data.training[0]), len(data.validation[0]) if data.validation else 0
    if arguments.json:
        output.print_json(
            {
                "output": arguments.output,
                "epochs": trainer.epoch,
                "classes": output.classes_json(trainer.model, trainer.loss),
                "samples": {"training": samples, "validation": held_out},
                "memory": output.memory_json(trainer.memory),
                "loss": losses,
                "validation_loss": validation_losses,
                "validation": scores.to_dict() if data.validation else None,
                "threshold": trainer.model.threshold,
            }
        )
        return
    show(
        f"{trainer.epoch} epoch(s) on {samples:,} samples, last loss {losses[-1]:.4g}",
        output.memory_line(trainer.memory, trainer.budget),
    )
    scored = f"validation on {held_out:,} samples, {data.source}" if held_out else "training data"
    if data.anomalies is not None:
        scored += f", and {len(data.anomalies):,} anomalies"
    show_scores(scores, scored)
    show("", f"the model is in {one_line(arguments.output)}")


def _needs_data(arguments: argparse.Namespace, opened: ModelFile) -> bool:
    """Whether the trainer depends on the data. AdamW's usual rate goes by the targets' scaling."""
    by_targets = opened.task is Task.NUMBERS and arguments.optimizer == "adamw"
    return by_targets or bool(opened.parts) or any(getattr(arguments, name) for name in _NEED_DATA)
