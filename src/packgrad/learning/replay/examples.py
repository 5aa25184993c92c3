"""Fills a replay store through the front, and hands its examples to the loop.

An example is a row of bytes, laid out as its wire is. portable/parts/replay.h is the twin.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Tensor
from packgrad.core.errors import ArgumentError, NonFiniteError, StateError
from packgrad.core.loop import draw
from packgrad.core.tensor import location_of
from packgrad.graph.slots import Wire
from packgrad.learning.learner import Learner
from packgrad.learning.replay.merging import lasting_places
from packgrad.learning.replay.store import EXAMPLES, OFFERED, Replay, why_incomplete
from packgrad.model.samples import Piece, Samples
from packgrad.model.sequential import Sequential

_MOST_OFFERED = 2**30 - 1
_STEPS_AT_ONCE = 256


def remember(store: Replay, learner: Learner, samples: Samples) -> None:
    """Only the samples that stay in the store go through the front."""
    store.tie_to(learner.model)
    tensors = learner.tensors()
    labels = samples.y
    assert labels is not None
    if not samples.has_labels:
        if (soft := labels.max(axis=1) != 1).any():
            raise ArgumentError(
                f"a stored example has one class, but sample {soft.argmax()} of y is not one-hot"
            )
        labels = labels.argmax(axis=1)
    chosen, offered = _places(store, tensors[OFFERED], labels.tolist(), learner)
    if chosen:
        kept, wire = copy.copy(samples), learner.plan.graph.companions["remembering"].outputs["y"]
        kept.x, kept.y = samples.x[list(chosen.values())], None
        examples = learner.run("remembering", kept)
        # Encoding refuses what is not finite, so only a float store needs a look.
        if not wire.format.quantized and not np.isfinite(examples).all():
            raise NonFiniteError("the front turns a sample into a NaN or an infinity")
        for part, span in _spans(tensors[EXAMPLES], wire):
            part[list(chosen)] = examples.view(np.uint8)[:, span]
    tensors[OFFERED].data[:] = offered


def check_rehearsal(store: Replay, model: Sequential) -> int:
    """Refuses a store that would do harm. Returns the number of classes in each step."""
    store.tie_to(model)
    if not any(store.counts):
        raise StateError("the replay store is empty; call remember first")
    if reason := why_incomplete(store, model):
        raise StateError(reason)
    return int(np.count_nonzero(store.counts))


def rehearsals(store: Replay, learner: Learner, ticks: range) -> Iterator[Piece]:
    """The examples of the steps that begin at these counts of steps."""
    wire, seed = learner.plan.graph.companions["rehearsal"].inputs["x"], learner.seed
    stored = learner.tensors()[EXAMPLES]
    rows = stored.shape[0]
    examples = np.zeros((rows, wire.sample_bytes), np.uint8)
    for part, span in _spans(stored, wire):
        examples[:, span] = part
    labels = np.arange(rows, dtype=np.int64) // store.per_class
    for start in range(0, len(ticks), _STEPS_AT_ONCE):
        picks = [_picks(store, seed, tick) for tick in ticks[start : start + _STEPS_AT_ONCE]]
        order = np.array(picks, np.int64).reshape(-1)
        yield Piece(examples.view(np.float32), labels, order, order)


def _places(
    store: Replay, counts: Tensor, labels: Sequence[int], learner: Learner
) -> tuple[dict[int, int], list[int]]:
    """Which sample each row of the store would get, and the counts of offers after that."""
    offered, share, chosen = counts.data.tolist(), store.per_class, {}
    spare, seed = learner.model.untaught, learner.seed
    lasting = lasting_places(share)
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


def _spans(examples: Tensor, wire: Wire) -> Iterator[tuple[NDArray[np.uint8], slice]]:
    """Data, scales and zero points: a row of the store's for each example, and its place."""
    grids = 4 * wire.format.groups(wire.size)
    starts = 0, wire.scale_offset, wire.zero_point_offset
    sizes = wire.format.data_bytes(wire.size), grids, grids
    for part, start, size in zip(location_of(examples)[:3], starts, sizes, strict=True):
        if part.size:
            yield part.reshape(examples.shape[0], -1)[:, :size], slice(start, start + size)
