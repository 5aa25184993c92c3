"""The check of int8 arithmetic: on the same grids and weights, it gives what float gives."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Format, quantize
from packgrad.core.formats import fixed_grid
from packgrad.registry import Precision
from packgrad.testing.running import LayerRun
from packgrad.testing.specimen import MismatchError, Specimen, expect_near, magnitude
from packgrad.training.optimizers import SGD
from packgrad.training.trainer import Trainer

# A gradient may read an output that has rounded to the next code.
_GRADIENTS = 0.05


def expect_int8_to_match_float(specimen: Specimen) -> None:
    """With one grid for all wires, which some kernels need, and with another for the output."""
    if "int8" not in specimen.layer.capabilities.arithmetic:
        return
    trainer = Trainer(specimen.model, SGD(0), "mse", micro_batch=2)
    probes = trainer.trace(specimen.x, specimen.dy)
    wires = [values for name, values in probes.items() if name.endswith(".fwd")]
    usual = _grid_around([specimen.x, *wires], margin=0.1)
    x = quantize(specimen.x, usual)
    for last in (usual, _grid_around(wires, margin=0.2)):
        runs = []
        for arithmetic in ("int8", "float32"):
            for part in specimen.parts:
                part.precision = Precision(
                    arithmetic=arithmetic if "int8" in part.capabilities.arithmetic else None,
                    weights="sym:8/row",
                    bias="sym_int32:32/row",
                    wires=last if part is specimen.layer else usual,
                )
            runs.append(LayerRun(specimen.layer, x, specimen.dy)())
        got, expected = runs
        when = "in int8 arithmetic, against float32 on the same grids"
        error = magnitude(got.pop("y").numpy() - expected["y"].numpy())
        step = max(float(x.scale[0]), float(expected.pop("y").scale[0]))
        if not error <= step:
            raise MismatchError(f"{when}, y is off by {error / step:.3g} codes, where 1 is allowed")
        expect_near(got, expected, _GRADIENTS, when)


def _grid_around(arrays: Iterable[NDArray[np.float32]], margin: float) -> Format:
    """No value lies at its ends, where a gradient would stop."""
    values = np.concatenate([[0.0], *(array.ravel() for array in arrays)])
    reach = float(np.ptp(values)) or 1.0
    scale = reach * (1 + 2 * margin) / 255
    return fixed_grid(scale, round((margin * reach - values.min()) / scale) - 128)
