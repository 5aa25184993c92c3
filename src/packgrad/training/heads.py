"""Takes a model's output off its fixed grid, which fits only the weights that it was made for."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from packgrad.registry import Layer, Precision
from packgrad.registry.layer import named_parameters


def freed_precisions(layers: Sequence[Layer]) -> dict[int, Precision]:
    """If anything trains: the new precision, by index, from the last layer with parameters on."""
    if not any(parameter.trainable for parameter in named_parameters(layers).values()):
        return {}
    head = max(index for index, layer in enumerate(layers) if named_parameters([layer]))
    changes = {}
    for index, layer in enumerate(layers[head:], head):
        precision, fields = layer.precision, ["wires", *["inputs"] * (index > head)]
        if held := [name for name in fields if getattr(getattr(precision, name), "grid", None)]:
            changes[index] = Precision(**precision.given | dict.fromkeys(held))
    return changes


def with_free_output(layers: Sequence[Layer]) -> list[Layer]:
    """The layers as they will be once training has begun. They share their parameters."""
    result = list(layers)
    for index, precision in freed_precisions(layers).items():
        result[index] = copy.copy(layers[index])
        vars(result[index])["_precision"] = precision
    return result


def free_output(layers: Sequence[Layer]) -> None:
    for index, precision in freed_precisions(layers).items():
        layers[index].precision = precision
