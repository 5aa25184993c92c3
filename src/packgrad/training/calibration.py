"""Finds the fixed grid that covers each wire of a float model on some samples."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from packgrad.core import Format
from packgrad.core.errors import NonFiniteError
from packgrad.core.formats import fixed_grid
from packgrad.core.loop import Counters
from packgrad.graph.binding import Binding, loop_for
from packgrad.graph.plan import Plan
from packgrad.graph.slots import Wire
from packgrad.training.graphs import inference_graph, weights_of
from packgrad.training.model import Sequential
from packgrad.training.samples import Samples

#: The key of the model's input, after standardization.
INPUT = "input"
_SAMPLES_AT_ONCE = 8
# A bias's step is a small fraction of a wire's, and must still be a normal float32.
_LEAST_SCALE, _LARGEST_VALUE = 1e-20, 1e30


def calibrated_grids(model: Sequential, x: ArrayLike) -> dict[str, Format]:
    """The grid of each layer's output, by its path, and of `INPUT`."""
    samples = Samples(x, model.input_shape)
    grids = {}
    # Without layers, a model's output is its standardized input.
    for part in (model[:0], model):
        for path, (low, high) in _ranges(part, samples).items():
            if not max(-low, high) <= _LARGEST_VALUE or np.isnan(low + high):
                raise NonFiniteError(
                    f"{'the input' if path == INPUT else f'the output of layer {path}'} runs from "
                    f"{low:g} to {high:g}, which no grid can hold; look for huge inputs or weights"
                )
            grids[path] = _grid_over(low, high)
    return grids


def _ranges(model: Sequential, samples: Samples) -> dict[str, tuple[float, float]]:
    """Each wire's least and largest value, or 0 if that lies beyond them."""
    graph = inference_graph(model, None, _SAMPLES_AT_ONCE)
    wires = {w.layer: w for w in graph.probes.values() if isinstance(w, Wire)}
    wires = wires or {INPUT: graph.outputs["y"]}
    binding = Binding(Plan(replace(graph, outputs={**graph.outputs, **wires})), weights_of(model))
    loop = loop_for(binding, Counters())
    outputs = np.empty((_SAMPLES_AT_ONCE, graph.outputs["y"].size), np.float32)
    lows, highs = np.zeros((2, len(wires)))
    for start in range(0, len(samples), _SAMPLES_AT_ONCE):
        rows = range(start, min(start + _SAMPLES_AT_ONCE, len(samples)))
        loop.feed(samples.piece(rows), 0, outputs=outputs[: len(rows)])
        values = [binding.rows(wire)[: len(rows)] for wire in wires.values()]
        lows = np.minimum(lows, [each.min() for each in values])
        highs = np.maximum(highs, [each.max() for each in values])
    return dict(zip(wires, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))


def _grid_over(low: float, high: float) -> Format:
    """0 is always a code. A wire that holds nothing else gets the range from 0 to 1."""
    scale = max((high - low or 1) / 255, _LEAST_SCALE)
    return fixed_grid(scale, round(-low / scale) - 128)
