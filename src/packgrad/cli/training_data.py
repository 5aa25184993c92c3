"""The options that split DATA, and that decide a model's classes and scaling."""

from __future__ import annotations

import argparse
from dataclasses import replace

from packgrad.cli import data_options, repeats, values
from packgrad.data import Prepared, prepare
from packgrad.data.datasets.splitting import USUAL_SHARE
from packgrad.files.opening import ModelFile
from packgrad.model.int8.conversion import to_int8

_AS_THEY_ARE = ("standardize", "standardize_targets", "new_classes", "add_classes")


def add_options(parser: argparse.ArgumentParser) -> argparse.Action:
    """Returns the operand DATA."""
    data = data_options.add_data(parser)
    group = parser.add_argument_group("validation and scaling")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--validation",
        type=values.share,
        metavar="SHARE",
        help=f"hold out this part of each class; 0 for none (x_val, val/, or {USUAL_SHARE})",
    )
    either(
        "--validation-data",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="validate on these files or folders",
    )
    group.add_argument(
        "--standardize",
        action=repeats.Switch,
        help="scale each channel by the training data (yes, unless MODEL has weights)",
    )
    group.add_argument(
        "--standardize-targets",
        action=repeats.Switch,
        help="likewise the targets of mse and huber; results stay in their own units",
    )
    group = parser.add_argument_group("classes")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--new-classes",
        action="store_true",
        help="replace MODEL's classes with those of DATA; another number gets a new last layer",
    )
    either("--add-classes", action="store_true", help="keep MODEL's classes, and add those of DATA")
    add_spares(group)
    return data


def add_spares(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--spare-classes",
        type=values.count,
        metavar="N",
        help="have N outputs for classes to be taught later; until then they are never predicted",
    )


def prepared_for(arguments: argparse.Namespace, opened: ModelFile) -> Prepared:
    """DATA, and MODEL as it is to be trained on it."""
    data = read(arguments, opened, arguments.spare_classes)
    return replace(data, model=to_int8(data.model, data.training[0])) if arguments.int8 else data


def read(arguments: argparse.Namespace, opened: ModelFile, spares: int | None = None) -> Prepared:
    """DATA, and MODEL with its classes and scaling."""
    data = prepare(
        arguments.data,
        opened.model,
        pretrained=opened.pretrained,
        loss=opened.loss,
        validation=arguments.validation_data or arguments.validation,
        normal=getattr(arguments, "normal", None),
        seed=arguments.seed,
        spare_classes=spares,
        **{name: getattr(arguments, name) for name in _AS_THEY_ARE},
        **data_options.reading_for(arguments),
    )
    data_options.tell_notes(data.notes)
    return data
