"""The options that weigh classes, soften labels and keep examples for replay."""

from __future__ import annotations

import argparse
from typing import Any

from packgrad import Replay, Sequential, Trainer
from packgrad.cli import repeats, values
from packgrad.cli.output import tell
from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.classes import name_of
from packgrad.files.opening import ModelFile
from packgrad.learning.tasks import check_growth, classes_of
from packgrad.model.losses import LOSSES
from packgrad.support.wording import listing

NAMES = ("class_weight", "label_smoothing", "replay", "replay_format")


def add_options(parser: argparse.ArgumentParser, shown: bool = True) -> None:
    group = parser.add_argument_group("weighing and keeping examples")

    def add(name: str, metavar: str, text: str, **options: Any) -> None:
        group.add_argument(
            name, metavar=metavar, help=text if shown else argparse.SUPPRESS, **options
        )

    add(
        "--class-weight",
        "CLASS=W",
        "weigh a class in the loss (1); repeatable. Or 'balanced', by the training data",
        type=values.class_weight,
        action="append",
    )
    add("--label-smoothing", "S", "spread this share over all classes (0)", type=values.share)
    add(
        "--replay",
        "N",
        "store N examples of each class as they leave the frozen layers, for 'packgrad teach' "
        "and the firmware; train fills the store from DATA. 0 for none (MODEL's own store)",
        type=values.count_or_zero,
    )
    add("--replay-format", "FORMAT", "their storage (sym:8)", type=values.number_format)


def refuse(arguments: argparse.Namespace, reason: str) -> None:
    for name in NAMES:
        if getattr(arguments, name):
            raise ArgumentError(f"--{name.replace('_', '-')} {reason}")


def settings_for(arguments: argparse.Namespace, opened: ModelFile) -> dict[str, Any]:
    """Arguments for a `Trainer`."""
    if not opened.task.has_classes:
        refuse(arguments, f"needs classes, but the loss is {opened.loss}")
    replay = replay_for(arguments, opened)
    if replay is not None and any(replay.counts):
        _clear_if_stale(arguments, opened.model, replay)
    return {
        "class_weight": _class_weight(arguments, opened),
        "label_smoothing": arguments.label_smoothing or 0,
        "replay": replay,
    }


def replay_for(arguments: argparse.Namespace, opened: ModelFile) -> Replay | None:
    """A new store, or else the one that MODEL has."""
    if arguments.replay:
        check_growth(opened.model, opened.loss, "--replay")
        return Replay(arguments.replay, arguments.replay_format or "sym:8")
    if arguments.replay_format:
        raise ArgumentError("--replay-format needs --replay")
    if arguments.replay is None and "replay" in opened.parts and LOSSES[opened.loss].needs_classes:
        return Trainer.load(arguments.model).replay
    return None


def _clear_if_stale(arguments: argparse.Namespace, model: Sequential, replay: Replay) -> None:
    reason = replay.why_stale(model)
    if reason or getattr(arguments, "new_classes", False):
        replay.clear()
        tell(f"leaving out MODEL's stored examples: {reason or 'the classes are new'}")


def _class_weight(arguments: argparse.Namespace, opened: ModelFile) -> list[float] | str | None:
    if not (given := arguments.class_weight):
        return None
    if "balanced" in given:
        if len(set(given)) > 1:
            raise ArgumentError("--class-weight takes 'balanced' or weights, but not both")
        return "balanced"
    classes = classes_of(opened.model, opened.loss)
    weights = dict.fromkeys(map(name_of, classes), 1.0)
    for name, weight in given:
        if name_of(name) not in weights:
            raise ArgumentError(
                f"--class-weight names {name!r}, but the model knows {listing(classes)}"
            )
        repeats.note_setting(arguments, f"the weight of {name}", f"--class-weight {name}", weight)
        weights[name_of(name)] = weight
    return list(weights.values())
