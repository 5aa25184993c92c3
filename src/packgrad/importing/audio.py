"""Puts the features that a shipped model expects before it, so that it takes sound."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from packgrad import layers as L
from packgrad.core.errors import ArgumentError
from packgrad.importing.graph import Graph, Node, Value
from packgrad.layers.shipped_fronts import Front
from packgrad.registry import Precision
from packgrad.support.wording import option

#: micro_speech's firmware multiplies a feature by this, and takes the result as the input's code.
_CODES_PER_UNIT = 256 / 666


def _micro_wake_word(graph: Graph) -> Front:
    """Its first models took one frame of 20 ms in each run. Later ones take several of 10 ms."""
    return L.MicroFrontend(step_ms=20 if graph.hop == 1 else 10)


def _micro_speech(graph: Graph) -> Front:
    usual, grid = L.MicroFrontend(step_ms=20), graph.input.grid and graph.input.grid.grid
    # The firmware's rule assumes a grid from 0 to about 26. Any other gets the units of training.
    if grid and grid.zero == 0:
        scale = grid.scale * _CODES_PER_UNIT
        if math.isclose(scale, usual.scale, rel_tol=0.02):
            return L.MicroFrontend(usual.step_ms, scale)
    return usual


FRONTS: dict[str, Callable[[Graph], Front]] = {
    "microwakeword": _micro_wake_word,
    "micro_speech": _micro_speech,
    "mlperf_kws": lambda graph: L.MLPerfMFCC(),
}


def taking_sound(graph: Graph, audio: str) -> Graph:
    """`graph` takes frame after frame of features, as a table or as one vector."""
    if graph.lacking:
        return graph
    front, features = FRONTS[audio](graph), graph.input
    sizes = [size for size in features.shape if size > 1]
    frames, rest = divmod(math.prod(sizes), front.features)
    if rest or sizes not in ([frames, front.features], [frames * front.features]):
        raise ArgumentError(
            f"{audio} gives frames of {front.features} features, but the model's input has shape "
            f"{features.shape}; give the {option('audio')} that it was trained with"
        )
    # Whole steps, so that a stream's frames fall where those of the original do.
    samples = front.step * (frames - 1 + math.ceil(front.window / front.step))
    front.precision = Precision(arithmetic="float32")
    sound = Value((1, 1, samples))
    by_feature = Value((1, front.features, frames), features.grid)
    by_frame = Value((1, frames, front.features), features.grid)
    nodes = [
        Node("layer", [sound], by_feature, {"layer": front}, audio),
        Node("transpose", [by_feature], by_frame, {"order": (0, 2, 1)}, audio),
        Node("reshape", [by_frame], features, {"shape": features.shape}, audio),
    ]
    hop = graph.hop and math.ceil(graph.hop * frames / sizes[0]) * front.step
    return replace(graph, input=sound, nodes=[*nodes, *graph.nodes], hop=hop)
