"""A private copy of the layer under test, with values that hide no mistake."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import Tensor, quantize
from packgrad.core.checks import Shape
from packgrad.graph.planning.targets import HOST, Target
from packgrad.model.sequential import Sequential
from packgrad.registry import Capabilities, Layer, Parameter, Precision
from packgrad.registry.layer import named_parameters, walk
from packgrad.testing.running import LayerRun, gradient_key

Results = Mapping[str, Tensor | ArrayLike]


class MismatchError(Exception):
    """A check saw something other than what the layer promises."""


class Specimen:
    """A copy of a layer, in float and with nothing frozen, and a random `x` and `dy` for it."""

    def __init__(self, layer: Layer, input_shape: Shape, seed: int) -> None:
        self.layer = copy.deepcopy(layer).unfreeze()
        self.parts = [part for _, part in walk([self.layer])]
        for part in self.parts:
            part.precision = Precision()
            # Float is what all else is measured against, even where it is not on offer.
            kinds = {name: {*kinds, "float32"} for name, kinds in vars(part.capabilities).items()}
            vars(part)["capabilities"] = Capabilities(**kinds)
        self.model = Sequential(self.layer, input_shape=input_shape, seed=seed)
        self.model.standardize(None, None)
        self.rng = np.random.default_rng(seed)

        everything = named_parameters([self.layer])
        self.has_statistics = any(parameter.statistic for parameter in everything.values())
        #: By the key of their gradient.
        self.parameters = {gradient_key(k): p for k, p in everything.items() if not p.statistic}
        for parameter in self.parameters.values():
            self._jitter(parameter)
        self.x = self.draw(1, self.model.input_shape)
        self.dy = self.draw(1, self.model.output_shape)

    def _jitter(self, parameter: Parameter) -> None:
        """Weights of 1 and biases of 0 would excuse a gradient that forgets them."""
        values = parameter.value.numpy()
        reach = (magnitude(values) or 1) / 2
        parameter.value = values + self.rng.uniform(-reach, reach, values.shape)

    def draw(self, samples: int, shape: Shape) -> NDArray[np.float32]:
        """Normal values on integer arithmetic's grid, so that staging moves none across a kink."""
        return quantize(self.rng.standard_normal((samples, *shape)), "sym_int32:12").numpy()

    def plan(self, *, dx: bool = True, format: str = "float32", target: Target = HOST) -> LayerRun:
        x, dy = quantize(self.x, format), quantize(self.dy, format)
        return LayerRun(self.layer, x, dy, dx, target)

    def run(self, *, dx: bool = True, format: str = "float32") -> dict[str, Tensor]:
        return self.plan(dx=dx, format=format)()

    def set_where_declared(self, capability: str, kind: str, **fields: str) -> None:
        """Sets precision fields on the layer, and on those in its branches, that declare `kind`."""
        for part in self.parts:
            if kind in getattr(part.capabilities, capability):
                part.precision = Precision(**fields)


def magnitude(values: Tensor | ArrayLike) -> float:
    return float(np.sqrt(np.mean(np.square(np.asarray(values), dtype=np.float64))))


def expect_near(got: Results, expected: Results, tolerance: float, when: str) -> None:
    """Each result's root-mean-square error must be within `tolerance` of its own size."""
    if got.keys() != expected.keys():
        raise MismatchError(f"{when}, expected {sorted(expected)}, but got {sorted(got)}")
    largest = max(map(magnitude, expected.values()))
    for name, values in expected.items():
        size = magnitude(values)
        if size <= 1e-5 * largest:  # zero but for rounding, as a bias's gradient before a norm
            size = largest
        error = magnitude(np.asarray(got[name]) - np.asarray(values))
        if not error <= tolerance * size:
            raise MismatchError(
                f"{when}, {name} is off by {error:.3g} in values of about {size:.3g}, "
                f"where {tolerance * size:.3g} is allowed"
            )
