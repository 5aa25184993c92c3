"""What commands print, and checking where they may write."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.folders import files_within, identity
from packgrad.files.opening import ModelFile
from packgrad.graph.planning.memory import Memory
from packgrad.learning.learner import Learner
from packgrad.learning.metrics import MOST_CONFUSED_CLASSES
from packgrad.learning.tasks import Task, classes_of, is_two_way
from packgrad.model.sequential import Sequential
from packgrad.support.console import printable
from packgrad.support.plots import picture_format

_INPUTS = ("model", "data", "labels", "validation_data")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON on standard output")


def add_checkpoint(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="model.safetensors", help=f"{what} (%(default)s)"
    )


def tell(message: str) -> None:
    """One line on standard error."""
    print(printable(" ".join(f"packgrad: {message}".splitlines())), file=sys.stderr)


def print_json(value: object) -> None:
    """Strict JSON in ASCII. A number that is not finite becomes null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))


def check_paths(
    arguments: argparse.Namespace,
    outputs: Iterable[str | None] = (),
    plots: Iterable[str | None] = (),
) -> None:
    """Refuses, before any work, to write over an input or where writing would fail."""
    pictures = [path for path in plots if path is not None]
    given = [getattr(arguments, name, None) or [] for name in _INPUTS]
    inputs = [path for paths in given for path in ([paths] if isinstance(paths, str) else paths)]
    taken: dict[object, str] = {}
    for path in inputs:
        if (same := identity(path)) in taken:
            raise ArgumentError(f"{taken[same]} and {path} are the same file; give it once")
        taken[same] = f"the input {path}"
    taken |= {identity(path): f"the input {path}" for path in files_within(inputs)}
    for path in [*(path for path in outputs if path is not None), *pictures]:
        if (same := identity(path)) in taken:
            raise ArgumentError(
                f"writing {path} would overwrite {taken[same]}; choose another name"
            )
        taken[same] = f"the output {path}"
        target = Path(os.path.realpath(path))
        if target.is_dir() or path.endswith((os.sep, "/")):
            raise ArgumentError(f"cannot write {path!r}: it is a folder; name a file")
        if not target.parent.is_dir():
            raise ArgumentError(f"cannot write {path}: there is no folder {target.parent}")
        if not os.access(target if target.is_char_device() else target.parent, os.W_OK):
            raise ArgumentError(f"cannot write {path}: its folder is read-only")
    for path in pictures:
        picture_format(path)


def check_confusion(arguments: argparse.Namespace, opened: ModelFile) -> None:
    if arguments.plot_confusion and opened.task is not Task.CLASSES:
        raise ArgumentError(
            f"--plot-confusion needs classes, one for each sample, but the loss is {opened.loss}"
        )
    if arguments.plot_confusion and opened.model.output_shape[0] > MOST_CONFUSED_CLASSES:
        raise ArgumentError(f"--plot-confusion takes up to {MOST_CONFUSED_CLASSES:,} classes")


def classes_json(model: Sequential, loss: str) -> list[Any] | None:
    return classes_of(model, loss) if is_two_way(model, loss) else model.classes


def memory_json(memory: Memory) -> dict[str, int]:
    sizes = (field.name for field in fields(memory) if field.compare)
    return {name: getattr(memory, name) for name in ("ram", "flash", "total", *sizes)}


def memory_line(memory: Memory, budget: int | None, subject: str = "training") -> str:
    within = "" if budget is None else f", within the budget of {budget:,}"
    return f"{subject} takes {memory.ram:,} bytes of RAM{within}"


def firmware_line(learner: Learner) -> str:
    """For one that learns from lessons, with what its parts say of their memory."""
    memory = learner.memory
    return "; ".join([memory_line(memory, learner.budget, "the firmware"), *memory.notes])
