"""Runs samples through the front into a replay store, and hands its examples to the loop."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping

import numpy as np

from packgrad.core import Tensor
from packgrad.core.errors import ArgumentError, NonFiniteError
from packgrad.graph.binding import Binding
from packgrad.graph.graph import Graph
from packgrad.graph.plan import Plan
from packgrad.training.inference import stored_outputs
from packgrad.training.replay import Replay
from packgrad.training.samples import Piece, Samples

_STEPS_AT_ONCE = 256


def remember(
    store: Replay, front: Graph, tensors: Mapping[str, Tensor], samples: Samples, seed: int
) -> None:
    """Only the samples that stay in the store go through the front."""
    labels = samples.y
    assert labels is not None
    if not samples.has_labels:
        if (soft := labels.max(axis=1) != 1).any():
            raise ArgumentError(
                f"a stored example has one class, but sample {soft.argmax()} of y is not one-hot"
            )
        labels = labels.argmax(axis=1)
    chosen, offered = store._places(labels.tolist(), seed)
    if chosen:
        kept, wire = copy.copy(samples), front.outputs["y"]
        kept.x, kept.y = samples.x[list(chosen.values())], None
        examples = stored_outputs(Binding(Plan(front), tensors), kept)
        # Encoding refuses what is not finite, so only a float store needs a look.
        if not wire.format.quantized and not np.isfinite(examples).all():
            raise NonFiniteError("the front turns a sample into a NaN or an infinity")
        store._put(wire, list(chosen), examples)
    store._offered[:] = offered


def rehearsals(store: Replay, graph: Graph, seed: int, ticks: range) -> Iterator[Piece]:
    """The examples of the steps that begin at these counts of steps."""
    examples = store._examples(graph.inputs["x"])
    labels = np.arange(len(examples), dtype=np.int64) // store.per_class
    for start in range(0, len(ticks), _STEPS_AT_ONCE):
        picks = [store._picks(seed, tick) for tick in ticks[start : start + _STEPS_AT_ONCE]]
        order = np.array(picks, np.int64).reshape(-1)
        yield Piece(examples, labels, order, order)
