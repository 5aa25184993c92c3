"""How scalings follow a model's layers into a new model.

`pg.Sequential(*model)` gets nothing but layers, and other models may share them. So a model with a
scaling hands out handles. A handle has its layer's class and the very same attributes, and beside
them a `Source`. A new model reads that, and keeps the layer itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError
from packgrad.model.scaling import Scaling, fits, spread
from packgrad.registry import Layer
from packgrad.registry.layer import describe, named_parameters, walk
from packgrad.support.alerts import warn


@dataclass(frozen=True)
class Source:
    """A layer's place in the model that hands it out."""

    input_scaling: Scaling = ()
    input_shape: Shape = ()
    is_first: bool = False
    #: No layer before it has parameters.
    sees_input: bool = False
    #: That of a model which ends in this layer.
    target_scaling: Scaling = ()


_NO_SOURCE = Source()


def handle(layer: Layer, source: Source) -> Layer:
    if source == _NO_SOURCE:
        return layer
    result = _sharing_attributes(layer)
    object.__setattr__(result, "handed_out_as", (layer, source))
    return result


def source_of(layer: Layer) -> Source:
    source: Source = getattr(layer, "handed_out_as", (layer, _NO_SOURCE))[1]
    return source


def layer_behind(given: Layer) -> Layer:
    if not hasattr(given, "handed_out_as"):
        return given
    layer: Layer = given.handed_out_as[0]
    # The copy of a handle has attributes of its own.
    return layer if vars(layer) is vars(given) else _sharing_attributes(given)


def _sharing_attributes(layer: Layer) -> Layer:
    result = object.__new__(type(layer))
    object.__setattr__(result, "__dict__", vars(layer))
    return result


@dataclass(frozen=True)
class Inheritance:
    """What came with a model's layers, until `standardize` and `standardize_targets` settle it."""

    sources: tuple[Source, ...]
    #: Whether the standardization came with the layers, and has met no inputs yet.
    is_untried: bool = False
    #: Names a layer that came without its standardization.
    left_behind: str | None = None
    #: Names a layer that would get standardized targets for real ones.
    loses_units: str | None = None

    def with_inputs_settled(self) -> Inheritance:
        sources = tuple(Source(target_scaling=source.target_scaling) for source in self.sources)
        return Inheritance(sources, loses_units=self.loses_units)

    def with_targets_settled(self) -> Inheritance:
        sources = tuple(replace(source, target_scaling=()) for source in self.sources)
        return replace(self, sources=sources, loses_units=None)

    def sources_in(
        self, layers: Sequence[Layer], shape: Shape, inputs: Scaling, targets: Scaling
    ) -> tuple[Source, ...]:
        """What a model with these scalings says of its layers. Where it has none, what it heard."""
        sources, sees_input = list(self.sources), True
        for index, layer in enumerate(layers if inputs else ()):
            ends = sources[index].target_scaling
            sources[index] = Source(inputs, shape, index == 0, sees_input, ends)
            sees_input = sees_input and not named_parameters([layer])
        if sources:
            sources[-1] = replace(sources[-1], target_scaling=targets)
        return tuple(sources)

    def after_warning(self) -> Inheritance:
        """Refuses or warns of a scaling that was lost. A warning comes once."""
        if self.loses_units is not None:
            raise CapabilityError(
                f"{self.loses_units} would get standardized targets, not their own units; put "
                "Affine(std, mean) before it, or call standardize_targets(None, None) if it should"
            )
        if self.left_behind is None:
            return self
        warn(
            f"{self.left_behind} comes from a standardized model, but this model has no "
            "standardization; call standardize(*old_model.standardization), or "
            "standardize(None, None) if the inputs need none"
        )
        return replace(self, left_behind=None)


def inherited_scaling(layers: Sequence[Layer], shape: Shape) -> Scaling:
    """The standardization of the model that `layers` began, if it suits samples of `shape`."""
    if not layers or not (first := source_of(layers[0])).is_first:
        return ()
    same_channels = len(shape) == len(first.input_shape) and fits(
        first.input_scaling,
        tuple(layers[0].output_shape(shape)) if layers[0].makes_features else shape,
    )
    # A layer without parameters may serve in models that have nothing to do with each other.
    has_weights = any(source_of(each).input_scaling and named_parameters([each]) for each in layers)
    return first.input_scaling if same_channels and has_weights else ()


def left_behind(layers: Sequence[Layer], shape: Shape) -> str | None:
    """Names a layer that relied on a standardization, unless the input is that layer's features."""
    for path, layer in walk(layers):
        if (source := source_of(layer)).input_scaling:
            new_front = not source_of(layers[0]).input_scaling and source.input_shape == shape
            if source.sees_input or new_front:
                return describe(path, layer)
    return None


def warn_if_standardized(x: ArrayLike, scaling: Scaling) -> None:
    """That is, if the samples are near unit size, and clearly nearer than after `scaling`."""
    raw = np.asarray(x).astype(np.float64)
    mean, std = spread(scaling, raw.shape[1:])

    def octaves_from_one(values: ArrayLike) -> float:
        return abs(math.log2(np.mean(np.square(values)) + 1e-30)) / 2

    if octaves_from_one(raw) < min(1, octaves_from_one((raw - mean) / std) - 1):
        warn(
            "this model keeps the standardization of the model that its layers come from, but "
            "these inputs look standardized already; if so, call standardize(None, None)"
        )
