"""Gradients against finite differences, in float32 and across kinks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.core.tensor import location_of
from packgrad.testing.running import LayerRun
from packgrad.testing.specimen import MismatchError, Specimen

# A smaller step is noisier, so it is tried only where a larger one met a kink or a sharp bend.
_STEPS = (4e-3, 1e-3, 2.5e-4, 6e-5)
_MOST_ELEMENTS = 64
_TOLERANCE = 3e-3
_ROUNDING = 4 * 2.0**-23


class _Slope(NamedTuple):
    value: float
    #: How much of it may be the rounding of y.
    noise: float


class _Objective:
    """sum(y * dy), of which the backward pass claims to give the gradient."""

    def __init__(self, run: LayerRun, y: NDArray[np.float32]) -> None:
        self.run, self.y, self.dy = run, y, run.dy.numpy().astype(np.float64)

    def slope(self, values: NDArray[np.float32], index: int, step: float) -> _Slope:
        start = float(values[index])
        values[index] = start + step * max(1, abs(start))
        taken = float(values[index]) - start
        change = self.run()["y"].numpy().astype(np.float64) - self.y
        values[index] = start
        terms = np.abs(self.y * self.dy)
        noise = _ROUNDING * max(float(np.linalg.norm(terms[change != 0])), float(terms.max()))
        return _Slope(float(np.sum(change * self.dy)) / taken, noise / abs(taken))

    def dissent(
        self, values: NDArray[np.float32], index: int, claimed: float, tolerance: float
    ) -> float | None:
        """The measured slope along one element, unless it bears out the claimed one."""
        previous = np.inf
        for step in _STEPS:
            left, right = self.slope(values, index, -step), self.slope(values, index, step)
            central = (left.value + right.value) / 2
            allowed = tolerance + max(left.noise, right.noise)
            # Next to a kink, the side that does not cross it has the true slope.
            if any(abs(slope - claimed) <= allowed for slope in (central, left.value, right.value)):
                return None
            # Kinks on both sides can look smooth, but not at two steps with the same slope.
            if np.ptp([left.value, right.value, previous]) <= allowed:
                break
            previous = central
        return central


def expect_true_gradients(specimen: Specimen) -> None:
    """Compares dx and the gradient of each parameter that trains with the forward pass's slopes."""
    run = specimen.plan()
    results = run()
    objective = _Objective(run, results["y"].numpy())
    trainable = {key: p.value for key, p in specimen.parameters.items() if p.trainable}
    inputs = {"dx": run.x} if specimen.layer.differentiable else {}
    for name, tensor in (inputs | trainable).items():
        values, gradient = location_of(tensor).data.view(np.float32), results[name].numpy()
        if not np.isfinite(gradient).all():
            raise MismatchError(f"{name} has a NaN or an infinity")
        tolerance = _TOLERANCE * float(np.abs(gradient).max())
        # Mistakes gather at the ends, so those are always among the elements tried.
        chosen = {0, values.size - 1, *specimen.rng.permutation(values.size)[:_MOST_ELEMENTS]}
        for index in sorted(chosen):
            claimed = float(gradient.flat[index])
            if (measured := objective.dissent(values, index, claimed, tolerance)) is not None:
                place = [int(i) for i in np.unravel_index(index, gradient.shape)]
                raise MismatchError(
                    f"{name}{place} is {claimed:.5g}, but finite differences give {measured:.5g}"
                )
