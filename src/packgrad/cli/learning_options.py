"""The options that weigh classes, soften labels and keep examples for replay."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad import Replay, Sequential, Trainer
from packgrad.cli import class_options, repeats, values
from packgrad.files.opening import ModelFile
from packgrad.cli.output import tell
from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.classes import name_of
from packgrad.learning.replay.store import source_of, why_incomplete, why_stale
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
        type=lambda text: 0 if text == "0" else values.count(text),
    )
    add("--replay-format", "FORMAT", "their storage (sym:8)", type=values.number_format)


def refuse(arguments: argparse.Namespace, reason: str) -> None:
    for name in NAMES:
        if getattr(arguments, name):
            raise ArgumentError(f"--{name.replace('_', '-')} {reason}")


def settings_for(arguments: argparse.Namespace, opened: ModelFile) -> dict[str, Any]:
    """Arguments for a `Trainer`."""
    if not opened.has_classes:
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
        class_options.check_growth(opened, "--replay")
        return Replay(arguments.replay, arguments.replay_format or "sym:8")
    if arguments.replay_format:
        raise ArgumentError("--replay-format needs --replay")
    if arguments.replay is None and opened.has_replay and LOSSES[opened.loss].needs_classes:
        return Trainer.load(arguments.model).replay
    return None


def remember(trainer: Trainer, x: NDArray[Any], y: Any) -> None:
    """In a random order, since a store keeps the newest and the last windows are all alike."""
    order = np.random.default_rng(trainer.seed).permutation(len(x))
    trainer.remember(x[order], y[order])


def tell_if_incomplete(trainer: Trainer) -> None:
    store, model = trainer.replay, trainer.model
    if store is not None and (reason := why_incomplete(store, model, model.classes)):
        tell(f"rehearsing will be refused, because {reason}")


def _clear_if_stale(arguments: argparse.Namespace, model: Sequential, replay: Replay) -> None:
    reason = why_stale(replay, source_of(model, model.classes), model.output_shape[0])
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
    weights = dict.fromkeys(map(name_of, opened.classes), 1.0)
    for name, weight in given:
        if name_of(name) not in weights:
            raise ArgumentError(
                f"--class-weight names {name!r}, but the model knows {listing(opened.classes)}"
            )
        repeats.note_setting(arguments, f"the weight of {name}", f"--class-weight {name}", weight)
        weights[name_of(name)] = weight
    return list(weights.values())
