"""The options of --loss reconstruction: which samples are normal, and where anomalies begin."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from packgrad.cli import values
from packgrad.files.opening import ModelFile
from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.classes import name_of
from packgrad.data.datasets.dataset import Dataset
from packgrad.data.datasets.targets import Task
from packgrad.support.wording import listing

USUAL_QUANTILE = 0.99


def add_options(parser: argparse.ArgumentParser, training: bool) -> None:
    add = parser.add_argument_group("anomalies, with --loss reconstruction").add_argument
    what = "train only on this label (all)" if training else "it is no anomaly (as in training)"
    add("--normal", action="append", type=name_of, metavar="LABEL", help=f"{what}; repeatable")
    if training:
        add(
            "--quantile",
            type=values.quantile,
            metavar="Q",
            help=f"the share of held-out scores that lie below the threshold ({USUAL_QUANTILE})",
        )


def check(arguments: argparse.Namespace, opened: ModelFile) -> None:
    for name in ("normal", "quantile"):
        if getattr(arguments, name, None) and opened.task is not Task.ANOMALIES:
            raise ArgumentError(f"--{name} belongs to --loss reconstruction")


def labels_in(*parts: Dataset) -> list[str]:
    return sorted({name for data in parts for names in data.labels for name in names})


def check_normal(normal: Sequence[str], present: list[str]) -> None:
    if absent := [name for name in normal if name not in present]:
        raise ArgumentError(
            f"--normal names {listing(absent)}, but the data has only the labels {listing(present)}"
        )


def evident_normal(present: list[str], trained: Sequence[str], notes: list[str]) -> list[str]:
    """The normal ones among the labels. All of them, unless it is plain which are not."""
    rules = {
        "as in training": [name for name in present if name in trained],
        "by its name": [name for name in present if name.casefold() == "normal"],
        "as is usual": ["0"] * (present == ["0", "1"]),
    }
    for reason, normal in rules.items():
        if 0 < len(normal) < len(present):
            others = [name for name in present if name not in normal]
            notes.append(
                f"taking {listing(normal)} as normal, {reason}, and {listing(others)} as "
                "anomalies; --normal changes that"
            )
            return normal
    return present


def anomalous(data: Dataset, normal: Sequence[str]) -> NDArray[np.bool_]:
    """A window is an anomaly if any of its rows is."""
    allowed = set(normal)
    return np.array([not allowed.issuperset(names) for names in data.labels])
