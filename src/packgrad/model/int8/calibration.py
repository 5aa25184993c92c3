"""Finds the fixed grids that cover a float model's wires on some samples, and the wild samples."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Format
from packgrad.core.errors import NonFiniteError
from packgrad.core.formats import fixed_grid
from packgrad.core.loop import Counters
from packgrad.graph.planning.binding import Binding, loop_for
from packgrad.graph.planning.plan import Plan
from packgrad.graph.slots import Wire
from packgrad.model.graphs import inference_graph, weights_of
from packgrad.model.samples import Samples
from packgrad.model.sequential import Sequential

#: A flag for each sample.
Chosen = NDArray[np.bool_]

#: The key of the model's input, after standardization.
INPUT = "input"
_SAMPLES_AT_ONCE = 8
#: At most one sample in so many can be wild, and none of fewer than `_FEWEST_TO_COMPARE`.
_SAMPLES_FOR_A_WILD_ONE, _FEWEST_TO_COMPARE = 10, 4
#: How many times as far as the usual samples a loud one reaches, and a wild one.
_LOUD, _WILD = 2, 4
_SHARE_OF_A_SPIKE = 0.05
# A bias's step is a small fraction of a wire's, and must still be a normal float32.
_LEAST_SCALE, _LARGEST_VALUE = 1e-20, 1e30


class Ranges:
    """The least and the largest value that each sample gives each wire, with 0 between them."""

    def __init__(self, model: Sequential, samples: Samples) -> None:
        # Without layers, a model's output is its standardized input.
        self._ends = _ends(model[:0], samples) | _ends(model, samples)
        peaks = np.fmin(np.abs([*self._ends.values()]).max(axis=1), 1e39)  # for a NaN too
        count = len(samples)
        odd = max(1, count // _SAMPLES_FOR_A_WILD_ONE) if count >= _FEWEST_TO_COMPARE else 0
        usual = np.sort(peaks)[:, count - odd - 1, None]
        # How many times as far as the usual samples each one reaches, on any wire.
        self._wildness = (peaks / np.where(usual > 0, usual, np.inf)).max(axis=0)
        self._wildness[np.argsort(self._wildness)[: count - odd]] = 1
        self.usual: Chosen = self._wildness <= _LOUD
        #: The samples that a grid can hold.
        self.fits: Chosen = peaks.max(axis=0) <= _LARGEST_VALUE

    def choices(self) -> list[Chosen]:
        """All samples, and then ever fewer of those that reach far."""
        bounds = (np.inf, _WILD**2, _WILD, _LOUD)
        return list({(kept := self._wildness <= bound).sum(): kept for bound in bounds}.values())

    def glitches(self, x: NDArray[Any]) -> Chosen:
        """The wild samples whose answer does not matter: a very few, or those with a spike.

        Others are loud throughout, and may well be a rare class.
        """
        glitches: Chosen = self._wildness > _WILD
        wild = np.argsort(-self._wildness)[: glitches.sum()][max(1, len(x) // 100) :]
        if len(wild):
            usual = x[self.usual]
            low, high = usual.min(axis=0).astype(float), usual.max(axis=0).astype(float)
            beyond = (x[wild] < 2 * low - high) | (x[wild] > 2 * high - low)
            counts = beyond.reshape(len(wild), -1).sum(axis=1)
            glitches[wild] = (counts > 0) & (counts <= max(1, _SHARE_OF_A_SPIKE * low.size))
        return glitches

    def grids(self, chosen: Chosen) -> dict[str, Format]:
        """Those that cover the `chosen` samples, by the path of a layer, and for `INPUT`."""
        grids = {}
        for path, (lows, highs) in self._ends.items():
            low, high = float(lows[chosen].min()), float(highs[chosen].max())
            if not max(-low, high) <= _LARGEST_VALUE or np.isnan(low + high):
                raise NonFiniteError(
                    f"{'the input' if path == INPUT else f'the output of layer {path}'} runs from "
                    f"{low:g} to {high:g}, which no grid can hold; look for huge inputs or weights"
                )
            grids[path] = _grid_over(low, high)
        return grids


def _ends(model: Sequential, samples: Samples) -> dict[str, NDArray[np.float64]]:
    """By wire, a row of lows and a row of highs."""
    graph = inference_graph(model, None, _SAMPLES_AT_ONCE)
    wires = {w.layer: w for w in graph.probes.values() if isinstance(w, Wire)}
    wires = wires or {INPUT: graph.outputs["y"]}
    binding = Binding(Plan(replace(graph, outputs={**graph.outputs, **wires})), weights_of(model))
    loop = loop_for(binding, Counters())
    outputs = np.empty((_SAMPLES_AT_ONCE, graph.outputs["y"].size), np.float32)
    ends = {path: np.zeros((2, len(samples))) for path in wires}
    for start in range(0, len(samples), _SAMPLES_AT_ONCE):
        rows = range(start, min(start + _SAMPLES_AT_ONCE, len(samples)))
        loop.feed(samples.piece(rows), 0, outputs=outputs[: len(rows)])
        for path, wire in wires.items():
            values = binding.rows(wire)[: len(rows)].reshape(len(rows), -1)
            ends[path][:, start : rows.stop] = values.min(1, initial=0), values.max(1, initial=0)
    return ends


def _grid_over(low: float, high: float) -> Format:
    """0 is always a code. A wire that holds nothing else gets the range from 0 to 1."""
    scale = max((high - low or 1) / 255, _LEAST_SCALE)
    return fixed_grid(scale, round(-low / scale) - 128)
