"""--int8, which converts MODEL before a command uses it."""

from __future__ import annotations

import argparse

from packgrad.core.errors import ArgumentError
from packgrad.files.opening import ModelFile
from packgrad.model.int8.conversion import DECIDED_FIELDS


def add_switch(parser: argparse.ArgumentParser, samples: str) -> None:
    parser.add_argument(
        "--int8", action="store_true", help=f"first convert MODEL to int8, {samples}"
    )


def check(arguments: argparse.Namespace, opened: ModelFile, needs_weights: bool = True) -> None:
    """Refuses what the conversion cannot do, before any data is read."""
    if not arguments.int8:
        return
    if needs_weights and not opened.pretrained:
        raise ArgumentError(
            f"--int8 fits its grids to trained weights, but {arguments.model} has none; train it "
            "without --int8, and then give the checkpoint as MODEL"
        )
    fields = ["weights"] if arguments.weights else []
    fields += dict(arguments.precision)
    if clashing := [name for name in fields if name in DECIDED_FIELDS]:
        raise ArgumentError(f"--int8 decides the field {clashing[0]!r}; leave one of them out")
