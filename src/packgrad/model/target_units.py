"""Keeps the targets' units through layers that are put after a regression model."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import Shape
from packgrad.core.errors import ShapeError
from packgrad.model.axes import output_axis
from packgrad.model.fact_store import FactStore
from packgrad.model.inference import Inference
from packgrad.model.inheritance import source_of
from packgrad.model.samples import Samples
from packgrad.model.scaling import Scaling, Statistics, fits, scaling_of, spread
from packgrad.registry import Layer
from packgrad.registry.layer import describe, named_parameters, set_precision, shapes_through
from packgrad.registry.precision import FIELDS
from packgrad.support.alerts import warn


def carried_targets(
    layers: Sequence[Layer], shape: Shape, channel_axis: int
) -> tuple[list[Scaling], str | None]:
    """For each of these layers and handles, the target scaling of a model that ends in it.

    If one cannot reach the last, the second result names the layer at fault, unless weights follow.
    """
    scalings = [source_of(layer).target_scaling for layer in layers]
    if not any(scalings):
        return scalings, None
    end = max(index for index, scaling in enumerate(scalings) if scaling)
    shapes, has_weights = shapes_through(layers, shape), bool(named_parameters(layers[end + 1 :]))
    if not fits(scalings[end], shapes[end + 1]):
        raise ShapeError(
            f"{describe(str(end), layers[end])} ended a model with standardized targets, whose "
            f"scaling does not fit its output of {shapes[end + 1]} here; take the layers from "
            "old_model[:].standardize_targets(None, None)"
        )
    for index, layer in enumerate(layers[end + 1 :], end + 1):
        if has_weights or (moved := _carried(scalings[index - 1], layer, shapes[index])) is None:
            warn(
                f"{describe(str(end), layers[end])} ended a model with standardized targets, but "
                "this model goes on with its scaled values; call standardize_targets if need be"
            )
            return scalings, None if has_weights else describe(str(index), layer)
        axis = output_axis(layers[: index + 1], shape, channel_axis)
        scalings[index] = scaling_of(*moved, shapes[index + 1], [axis])
    return scalings, None


def _carried(scaling: Scaling, layer: Layer, shape: Shape) -> Statistics | None:
    """The scaling with which `layer` gives of scaled samples what it would of unscaled ones.

    There is one if it only moves, picks or averages values, and none if it bends them.
    """
    run = _InFloat.of(layer, shape).run
    mean, std = (np.broadcast_to(values, shape) for values in spread(scaling, shape))
    zero, one, of_mean, of_std = run(np.stack([np.zeros(shape), np.ones(shape), mean, std]))
    # Padding depends on no value, and so has no scale.
    new_std = np.divide(of_std - zero, one - zero, out=np.ones_like(one), where=one != zero)
    new_mean = of_mean - zero * new_std
    noise = np.random.default_rng(0).standard_normal((8, *shape))
    for scaled in (noise, noise * 1e4):  # The second meets a clamp that lies far out.
        got, wanted = run(scaled) * new_std + new_mean, run(scaled * std + mean)
        rounding = 1e-4 * np.abs(scaled).max() * new_std + 1e-5 * np.abs(new_mean)
        if not (np.abs(got - wanted) < rounding).all():
            return None
    return _without_repeats(new_mean), _without_repeats(new_std)


def _without_repeats(values: NDArray[Any]) -> NDArray[Any]:
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values


@dataclass
class _InFloat:
    """A `Network` of one layer, which rounds nothing."""

    layers: Sequence[Layer]
    input_shape: Shape
    output_shape: Shape
    fact_store: FactStore = field(default_factory=FactStore)

    @classmethod
    def of(cls, layer: Layer, shape: Shape) -> _InFloat:
        set_precision(layers := [copy.deepcopy(layer)], dict.fromkeys(FIELDS))
        return cls(layers, shape, tuple(layer.output_shape(shape)))

    def run(self, x: NDArray[Any]) -> NDArray[np.float32]:
        results = Inference().run(self, Samples(x, self.input_shape))
        return np.concatenate([each.outputs for each in results]).reshape(-1, *self.output_shape)
