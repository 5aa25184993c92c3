"""The ReLU that a fixed grid stands for.

A quantizer drops a ReLU and lets the grid start at 0, or a ReLU6 and lets it end at 6 too. So
before such a grid is taken away, its layer gets a note, which the recorder then follows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest

from packgrad.core.formats import Format, Grid
from packgrad.registry.layer import Layer

_KEY = "rectifier"
#: The note for a grid that starts at 0 only because no sample gave less.
NO_RECTIFIER = "none"
_CEILINGS = {"relu": math.inf, "relu6": 6.0}


def ceiling_of(layer: Layer) -> float | None:
    """The upper bound of the rectifier that ends the layer, or None without one."""
    return _CEILINGS.get(_noted(layer))


def note_rectifier(layer: Layer, name: str) -> None:
    # A new dictionary, since a shallow copy of the layer shares the old one.
    vars(layer)["notes"] = vars(layer).get("notes", {}) | {_KEY: name}


def note_rectifiers(layers: Sequence[Layer], instead: str | None = None) -> None:
    """Notes what the grids of a chain and of its branches imply, or `instead` in its place."""
    for index, name in implied_rectifiers(layers).items():
        note_rectifier(layers[index], instead or name)
    for layer in layers:
        for branch in layer.branches().values():
            note_rectifiers(branch, instead)


def implied_rectifiers(layers: Sequence[Layer]) -> dict[int, str]:
    """By index, for the layers without a note whose negative results only a grid cuts off."""
    implied, signed = {}, True
    for index, (layer, following) in enumerate(zip_longest(layers, layers[1:])):
        grid = _from_zero(layer.precision.wires)
        if layer.parameters() or layer.branches():
            signed = True
            grid = grid or _from_zero(following.precision.inputs if following else None)
        elif _is_never_negative(layer) or _from_zero(layer.precision.inputs):
            signed = False
        if grid and signed and not _noted(layer) and not _rectifies(following):
            implied[index] = "relu6" if abs(255 * grid.scale - 6) < grid.scale / 2 else "relu"
        signed = signed and not grid
    return implied


def _rectifies(layer: Layer | None) -> bool:
    return getattr(layer, "_rectifies", False)


def _is_never_negative(layer: Layer) -> bool:
    return _rectifies(layer) or layer.gives_fractions or layer.gives_probabilities


def _noted(layer: Layer) -> str:
    return str(vars(layer).get("notes", {}).get(_KEY, ""))


def _from_zero(format: Format | None) -> Grid | None:
    return format.grid if format and format.grid and format.grid.zero == 0 else None
