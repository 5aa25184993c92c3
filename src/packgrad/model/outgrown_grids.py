"""Frees the fixed grids that no longer fit once other weights are loaded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from packgrad.core import Tensor
from packgrad.model.heads import drop_grids
from packgrad.registry import Layer
from packgrad.registry.layer import describe, named_parameters, walk
from packgrad.registry.rectifiers import note_rectifiers
from packgrad.support.alerts import warn

#: How far the parameters before a hidden grid may move, as a share of their size. Fine-tuning
#: stays well below this, and weights of another run lie well above it.
_MOST_DRIFT = 0.5


def free_outgrown(layers: Sequence[Layer], state: Mapping[str, ArrayLike | Tensor]) -> None:
    """Before `state` is loaded. Any change frees the output, as training does."""
    if not any(_has_grid(layer) for _, layer in walk(layers)):
        return
    drifts = np.sqrt(np.cumsum([_drift(layer, i, state) ** 2 for i, layer in enumerate(layers)]))
    if not drifts[-1]:
        return
    learning = [index for index, layer in enumerate(layers) if _learns(layer)]
    head = max(learning, default=0)
    first = min([head, *np.flatnonzero(drifts > _MOST_DRIFT).tolist()])
    if first < head and any(_has_grid(layer) for layer in layers[first:head]):
        warn(
            f"these weights are far from those that the grids were made for, so the model computes "
            f"in float from {describe(str(first), layers[first])} on; pg.to_int8 gives it new grids"
        )
    note_rectifiers(layers)
    for _, layer in walk(layers[first:]):
        drop_grids(layer, ["wires"] if layer is layers[first] else ["wires", "inputs"])


def _has_grid(layer: Layer) -> bool:
    return any(f and f.grid for f in (layer.precision.wires, layer.precision.inputs))


def _learns(layer: Layer) -> bool:
    return not all(parameter.statistic for parameter in named_parameters([layer]).values())


def _drift(layer: Layer, index: int, state: Mapping[str, ArrayLike | Tensor]) -> float:
    """The norm of the change to a layer's parameters, over their own."""
    change = size = 0.0
    for key, parameter in named_parameters([layer]).items():
        old = parameter.value.numpy().astype(np.float64)
        new = np.asarray(state.get(f"{index}.{key.partition('.')[2]}", old), np.float32)
        change, size = change + np.square(new - old).sum(), size + np.square(old).sum()
    return float(np.sqrt(change / max(size, 1e-100)))
