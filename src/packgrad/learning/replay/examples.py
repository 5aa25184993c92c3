"""Fills a replay store through the front, and hands its examples to the loop.

An example is a row of bytes, laid out as its wire is. portable/runtime/replay.h is the twin.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Tensor
from packgrad.core.errors import ArgumentError, NonFiniteError
from packgrad.core.loop import draw
from packgrad.core.tensor import location_of
from packgrad.graph.graph import Graph
from packgrad.graph.planning.binding import Binding
from packgrad.graph.planning.plan import Plan
from packgrad.graph.slots import Wire
from packgrad.learning.replay.store import EXAMPLES, OFFERED, Replay
from packgrad.model.inference import stored_outputs
from packgrad.model.samples import Piece, Samples

_MOST_OFFERED = 2**30 - 1
_STEPS_AT_ONCE = 256


def remember(
    store: Replay,
    front: Graph,
    tensors: Mapping[str, Tensor],
    samples: Samples,
    spare: Collection[int],
    seed: int,
) -> None:
    """Only the samples that stay in the store go through the front. `spare` lists such classes."""
    labels = samples.y
    assert labels is not None
    if not samples.has_labels:
        if (soft := labels.max(axis=1) != 1).any():
            raise ArgumentError(
                f"a stored example has one class, but sample {soft.argmax()} of y is not one-hot"
            )
        labels = labels.argmax(axis=1)
    chosen, offered = _places(store, labels.tolist(), spare, seed)
    if chosen:
        kept, wire = copy.copy(samples), front.outputs["y"]
        kept.x, kept.y = samples.x[list(chosen.values())], None
        examples = stored_outputs(Binding(Plan(front), tensors), kept)
        # Encoding refuses what is not finite, so only a float store needs a look.
        if not wire.format.quantized and not np.isfinite(examples).all():
            raise NonFiniteError("the front turns a sample into a NaN or an infinity")
        for part, span in _spans(store, wire):
            part[list(chosen)] = examples.view(np.uint8)[:, span]
    store._tensors[OFFERED].data[:] = offered


def rehearsals(store: Replay, graph: Graph, seed: int, ticks: range) -> Iterator[Piece]:
    """The examples of the steps that begin at these counts of steps."""
    wire, rows = graph.inputs["x"], store._tensors[EXAMPLES].shape[0]
    examples = np.zeros((rows, wire.sample_bytes), np.uint8)
    for part, span in _spans(store, wire):
        examples[:, span] = part
    labels = np.arange(rows, dtype=np.int64) // store.per_class
    for start in range(0, len(ticks), _STEPS_AT_ONCE):
        picks = [_picks(store, seed, tick) for tick in ticks[start : start + _STEPS_AT_ONCE]]
        order = np.array(picks, np.int64).reshape(-1)
        yield Piece(examples.view(np.float32), labels, order, order)


def _places(
    store: Replay, labels: Sequence[int], spare: Collection[int], seed: int
) -> tuple[dict[int, int], list[int]]:
    """Which sample each row of the store would get, and the counts of offers after that."""
    offered, share, chosen = store._tensors[OFFERED].data.tolist(), store.per_class, {}
    lasting = (share + 3) // 4 if share > 1 else 0
    renewed = share - lasting
    # What a known class starts with is the factory's data, of which the last are no better.
    sampled = {label for label, count in enumerate(offered) if not count and label not in spare}
    for sample, label in enumerate(labels):
        before = offered[label]
        if before < share:
            place = before
        elif label in sampled:
            place = draw(seed, before, 2 * label, before + 1)
        else:
            place = lasting + (before - lasting) % renewed
        if place < share:
            chosen[label * share + place] = sample
        offered[label] = before + 1 - (0 if before < _MOST_OFFERED else renewed)
    return chosen, offered


def _picks(store: Replay, seed: int, step: int) -> list[int]:
    """The rows that this step rehearses: one of each class that has any."""
    return [
        label * store.per_class + draw(seed, step, 2 * label + 1, count)
        for label, count in enumerate(store.counts)
        if count
    ]


def _spans(store: Replay, wire: Wire) -> Iterator[tuple[NDArray[np.uint8], slice]]:
    """Data, scales and zero points: a row of the store's for each example, and its place."""
    examples, grids = store._tensors[EXAMPLES], 4 * wire.format.groups(wire.size)
    starts = 0, wire.scale_offset, wire.zero_point_offset
    sizes = wire.format.data_bytes(wire.size), grids, grids
    for part, start, size in zip(location_of(examples)[:3], starts, sizes, strict=True):
        if part.size:
            yield part.reshape(examples.shape[0], -1)[:, :size], slice(start, start + size)
