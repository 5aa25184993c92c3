"""How the firmware's caller holds a sample: the type of its readings, and their order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Tensor, quantize
from packgrad.core.checks import one_of
from packgrad.core.errors import ArgumentError
from packgrad.core.formats import Grid
from packgrad.export import c_text
from packgrad.model.fact_store import STANDARDIZATION
from packgrad.model.graphs import before_standardization
from packgrad.model.scaling import spread
from packgrad.model.sequential import Sequential
from packgrad.support.alerts import warn

#: NumPy's type for each value of `input`.
INPUTS = {"float32": "f4", "int16": "i2", "int8": "i1", "uint8": "u1", "codes": "i1"}


class Readings:
    def __init__(self, model: Sequential, input: str, interleaved: bool) -> None:
        one_of("input", input, tuple(INPUTS))
        if not isinstance(interleaved, bool):
            raise ArgumentError(f"interleaved must be True or False, but got {interleaved!r}")
        if interleaved and len(model.input_shape) < 2:
            raise ArgumentError(
                f"interleaved readings need an input with channels, but it is {model.input_shape}"
            )
        shape, axis = model.input_shape, model.channel_axis
        self._model, self._input, self._axis = model, input, axis
        self._come_first = math.prod(shape[:axis]) == 1
        come_last = axis > 0 and math.prod(shape[axis + 1 :]) == 1
        if interleaved and not (self._come_first or come_last):
            raise ArgumentError(
                f"interleaved readings need the channels first or last, but they are axis {axis} "
                f"of {shape}"
            )
        self._interleaved = interleaved or come_last
        #: Whether they have their channels last, and the model has them first.
        self.are_turned = interleaved and not come_last
        self.dtype = np.dtype(INPUTS[input])
        self.whole = self.dtype.kind != "f"
        self.c_type = f"{self.dtype}_t" if self.whole else "float"
        #: Whether they are floats in the model's order, which need no converting.
        self.are_plain = not (self.whole or self.are_turned)
        #: The width of the packed wire that stands for them in a plan.
        self.bits = min(8 * self.dtype.itemsize, 16)

        format = model.layers[0].precision.inputs if model.layers else None
        grid = format.grid if format else None
        if input == "codes" and grid is None:
            raise ArgumentError(
                "input='codes' needs an int8 model, whose input has a fixed grid; for readings "
                "that are worth their integer value, use input='int8'"
            )
        #: Set for codes. Its zero point is TensorFlow Lite's.
        self._grid = (
            Grid(grid.scale, grid.code_of_zero - 128) if grid and input == "codes" else None
        )
        self.are_codes = self._grid is not None
        is_raw_byte = self.dtype.itemsize == 1 and not (self._grid or model.standardization)
        if grid and is_raw_byte and grid != (1, np.iinfo(self.dtype).min):
            low, high = grid.zero * grid.scale, (grid.zero + 255) * grid.scale
            warn(
                f"with input={input!r} a reading is worth its integer value, and this model takes "
                f"values from {low:.4g} to {high:.4g}; if you hold the int8 codes that TensorFlow "
                "Lite takes, use input='codes'"
            )

    def constants(self) -> dict[str, Tensor]:
        """The tensors that differ from the model's. Codes are standardized already."""
        if self._grid is None or not (scaling := self._model.facts.input_scaling):
            return {}
        values = (np.full(scaling[0].shape, value) for value in (0.0, 1.0))
        return {
            name: quantize(v, "float32") for name, v in zip(STANDARDIZATION, values, strict=True)
        }

    def macros(self) -> dict[str, object]:
        """For the header."""
        shape = self._model.input_shape
        macros: dict[str, object] = {
            "INPUT_CHANNELS": shape[self._axis],
            "INPUT_INTERLEAVED": int(self._interleaved),
        }
        if not (self._come_first or self._interleaved):
            macros["INPUT_INTERLEAVED"] = f"0 /* the channels are axis {self._axis} of {shape} */"
        if self._grid:
            macros["INPUT_SCALE"] = c_text.single(self._grid.scale)
            macros["INPUT_ZERO_POINT"] = f"({self._grid.zero})"
        of_features = before_standardization(self._model.layers)
        scaling = () if of_features else self._model.facts.input_scaling
        for name, values in zip(
            ("MEAN", "STD"), spread(scaling, shape) if scaling else (), strict=False
        ):
            literals = c_text.initializer(map(c_text.single, values.ravel().tolist()))
            if not values.size == values.shape[self._axis] == shape[self._axis]:
                literals = f"/* not by channel, but of shape {values.shape} */ {literals}"
            macros[f"INPUT_{name}"] = literals.replace("\n", " \\\n")
        return macros

    def nearest(self, x: NDArray[Any]) -> NDArray[np.float32]:
        """The samples nearest to `x` that readings can stand for."""
        step, origin = self.worth()
        return np.asarray(self._numbers(x) * step + origin, np.float32)

    def check(self, x: NDArray[Any]) -> None:
        """Refuses samples that the readings are not. Codes stand for any, by rounding."""
        if self._grid is None and not np.array_equal(self._numbers(x), x):
            limits = np.iinfo(self.dtype)
            raise ArgumentError(
                f"with input={self._input!r}, samples must hold whole numbers from {limits.min} "
                f"to {limits.max}"
            )

    def of(self, x: NDArray[Any]) -> NDArray[Any]:
        """What the C calls take for samples of Python's."""
        numbers = self._numbers(x)
        return np.moveaxis(numbers, 1 + self._axis, -1) if self.are_turned else numbers

    def _numbers(self, x: NDArray[Any]) -> NDArray[Any]:
        if not self.whole:
            return x
        (step, origin), limits = self.worth(), np.iinfo(self.dtype)
        return np.asarray(np.rint((x - origin) / step).clip(limits.min, limits.max), self.dtype)

    def worth(self) -> tuple[Any, Any]:
        """Reading r stands for the model's raw input `r * step + origin`."""
        if self._grid is None:
            return 1.0, 0.0
        mean, std = spread(self._model.facts.input_scaling, self._model.input_shape)
        step = std.astype(np.float64) * self._grid.scale
        return step, mean - self._grid.zero * step
