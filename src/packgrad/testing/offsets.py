"""Packed `saved` on inputs far from 0, where rounding is coarse beside the inputs' spread."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from packgrad.core import quantize
from packgrad.registry import Precision
from packgrad.testing.running import run_layer
from packgrad.testing.specimen import MismatchError, Specimen, magnitude

_Arrays = dict[str, NDArray[np.float32]]

# At this offset, a step of the format is about eight deviations of the input.
_FORMAT, _OFFSET = "sym:8", 1024
_TOLERANCE = 0.1
# How many times its error without the offset a gradient may have with it.
_GROWTH = 3


def expect_offset_to_cost_nothing(specimen: Specimen) -> None:
    """A layer whose output ignores an offset must not let one spoil its gradients.

    The true gradients at the rounded input pass too: they are all that saving the input promises.
    """
    y = specimen.run()["y"].numpy()
    # A norm's dx depends on what it saved only as far as dy goes with y.
    dy = specimen.dy + y / (magnitude(y) or 1)

    def run(x: NDArray[np.float32], saved: str | None = None) -> _Arrays:
        for part in specimen.parts:
            part.precision = Precision(saved=saved, rounding="half_away")
        with np.errstate(all="ignore"):
            return {name: value.numpy() for name, value in run_layer(specimen.layer, x, dy).items()}

    near, far = specimen.x, specimen.x + np.float32(_OFFSET)
    try:
        exact, at_rounded = run(far), run(quantize(far, _FORMAT).numpy())
    except Exception:  # a layer need not take such inputs at all
        return
    if not magnitude(exact.pop("y") - y) <= 1e-2 * magnitude(y):
        return
    got, exact_near, got_near = run(far, _FORMAT), run(near), run(near, _FORMAT)
    for name, values in exact.items():
        size, error = magnitude(values), magnitude(got[name] - values)
        allowed = max(_TOLERANCE * size, _GROWTH * magnitude(got_near[name] - exact_near[name]))
        if error > allowed and magnitude(got[name] - at_rounded[name]) > allowed:
            raise MismatchError(
                f"with saved={_FORMAT!r} and {_OFFSET} added to x, {name} is off by {error:.3g} in "
                f"values of about {size:.3g}, where {allowed:.3g} is allowed; let backward read a "
                "wire that has the offset removed, in place of x"
            )
