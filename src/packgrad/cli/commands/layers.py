"""List the installed layers, with what they support and where they come from."""

from __future__ import annotations

import argparse
import json
from typing import Any

from packgrad import PackgradError, registry
from packgrad.registry.discovery import origin
from packgrad.support.console import show, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")


def _describe(name: str) -> dict[str, Any]:
    entry = {"name": name, "origin": origin(name)}
    try:
        declared = registry.get(name).capabilities
    except PackgradError as error:
        return entry | {"error": str(error)}
    return entry | {key: sorted(kinds) for key, kinds in vars(declared).items()}


def run(arguments: argparse.Namespace) -> None:
    layers = [_describe(name) for name in registry.names()]
    if arguments.json:
        print(json.dumps(layers))
        return
    rows = [
        (
            layer["name"],
            ", ".join(layer.get("arithmetic", ["unavailable"])),
            ", ".join(layer.get("grad_storage", [])),
            layer["origin"],
        )
        for layer in layers
    ]
    show(table(["layer", "arithmetic", "gradient storage", "origin"], rows))
    for layer in layers:
        if "error" in layer:
            show(layer["error"])
