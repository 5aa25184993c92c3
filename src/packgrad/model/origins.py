"""How a standardization follows a model's layers into a new model.

`pg.Sequential(*model)` gets nothing but the layers, so a model marks them as it hands them out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from packgrad.core.checks import Shape
from packgrad.model.scaling import Scaling, fits, spread
from packgrad.registry import Layer
from packgrad.registry.layer import describe, named_parameters, walk


class Origin(NamedTuple):
    """A layer's place in a standardized model."""

    scaling: Scaling
    input_shape: Shape
    is_first: bool
    #: No layer before it has parameters.
    sees_input: bool


def origins_in(layers: Sequence[Layer], shape: Shape, scaling: Scaling) -> list[Origin | None]:
    origins: list[Origin | None] = []
    sees_input = True
    for index, layer in enumerate(layers):
        origins.append(Origin(scaling, shape, index == 0, sees_input) if scaling else None)
        sees_input = sees_input and not named_parameters([layer])
    return origins


def mark(layers: Sequence[Layer], origins: Sequence[Origin | None]) -> None:
    # Backwards, so that a layer that stands in two places keeps the first. Setting an attribute
    # would count as a change to the layer.
    for layer, origin in zip(reversed(layers), reversed(origins), strict=True):
        vars(layer)["_origin"] = origin


def origin_of(layer: Layer) -> Origin | None:
    return vars(layer).get("_origin")


def inherited(layers: Sequence[Layer], shape: Shape) -> Scaling:
    """The standardization of the model that `layers` began, if it suits samples of `shape`."""
    first = origin_of(layers[0]) if layers else None
    if first is None or not first.is_first:
        return ()
    same_channels = len(shape) == len(first.input_shape) and (
        layers[0].makes_features or fits(first.scaling, shape)
    )
    # A layer without parameters may serve in models that have nothing to do with each other.
    has_weights = any(origin_of(layer) and named_parameters([layer]) for layer in layers)
    return first.scaling if same_channels and has_weights else ()


def left_behind(layers: Sequence[Layer], shape: Shape) -> str | None:
    """Names a layer that relied on a standardization, unless the input is that layer's features."""
    for path, layer in walk(layers):
        if (origin := origin_of(layer)) is not None:
            new_front = origin_of(layers[0]) is None and origin.input_shape == shape
            if origin.sees_input or new_front:
                return describe(path, layer)
    return None


def looks_standardized(x: ArrayLike, scaling: Scaling) -> bool:
    """Whether the samples are near unit size, and clearly nearer than after `scaling`."""
    raw = np.asarray(x).astype(np.float64)
    mean, std = spread(scaling, raw.shape[1:])

    def octaves_from_one(values: ArrayLike) -> float:
        return abs(math.log2(np.mean(np.square(values)) + 1e-30)) / 2

    return octaves_from_one(raw) < min(1, octaves_from_one((raw - mean) / std) - 1)
