"""Merges what gradients have taught several trainers, by a weighted mean."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from packgrad.core import Tensor, quantize
from packgrad.core.errors import ArgumentError
from packgrad.graph.slots import Stored, noise_of
from packgrad.learning.fleet import Fleet, Floats
from packgrad.model.heads import TAUGHT, head_of
from packgrad.training.setup import Setup

#: The cosine between hidden weights. It is near 0 for unrelated runs, and near 1 after fine-tuning.
_LEAST_LIKENESS = 0.5


def averaged(setup: Setup, fleet: Fleet) -> dict[str, Tensor]:
    """Gradients and optimizer state start afresh, since they belong to other weights."""
    graph, head = setup.graph(), str(head_of(setup.model.layers))
    written = sorted(graph.written(), key=lambda slot: slot.name)
    stepped = {op.target for op in (*graph.ops, *graph.update)}
    afresh = (slot for slot in written if slot in stepped and slot.role != "weights")
    tensors = {slot.name: Tensor.zeros(slot.shape, slot.format) for slot in afresh}
    slots = [slot for slot in written if slot.role == "weights"]
    shares = fleet.learned if fleet.learned.any() else np.ones(len(fleet.members))
    _check_related(fleet, shares, [s for s in slots if len(s.shape) > 1 and s.layer != head])
    for slot in slots:
        values = fleet.values(slot.name)
        if (values[shares > 0] == values[shares.argmax()]).all() and slot.name != TAUGHT:
            tensors[slot.name] = fleet.busiest.tensors[slot.name]
            continue
        mean = np.average(values, axis=0, weights=shares)
        if slot.name == TAUGHT:
            before, gained = _taught(fleet)
            mean = before + gained.sum(axis=0)
        elif slot.layer == head and TAUGHT in graph.stored:
            _keep_new_classes(mean, values, fleet, setup.loss.needs_classes)
        # Rounding to the nearest code would lose all that only a few devices have learned.
        rounding = setup.optimizer.rounding if slot.format.quantized else "half_away"
        tensors[slot.name] = quantize(mean, slot.format, rounding, noise_of(slot.name))
    return tensors


def _taught(fleet: Fleet) -> tuple[Floats, Floats]:
    """How often each class had been taught at the start, and by each member since."""
    taught = fleet.values(TAUGHT)
    before = fleet.at_start(TAUGHT, taught.min(axis=0))
    return before, np.maximum(taught - before, 0)


def _keep_new_classes(mean: Floats, values: Floats, fleet: Fleet, is_relative: bool) -> None:
    """The head's row for a spare class comes only from those who were taught it.

    Where only the differences between outputs matter, it keeps its lead over the old classes.
    """
    before, gained = _taught(fleet)
    old = before > 0
    if is_relative and old.any():
        values = values - values[:, old].mean(axis=1, keepdims=True) + mean[old].mean(axis=0)
    for new in np.flatnonzero(~old & gained.any(axis=0)):
        mean[new] = np.average(values[:, new], axis=0, weights=gained[:, new])


def _check_related(fleet: Fleet, shares: Floats, hidden: Sequence[Stored]) -> None:
    """Hidden units of unrelated runs do other jobs in the same place, so their mean does none."""
    if not hidden:
        return
    weights = np.hstack([fleet.values(slot.name).reshape(len(shares), -1) for slot in hidden])
    weights = weights[shares > 0]
    lengths = np.linalg.norm(weights, axis=1)
    if (weights @ weights[0] < _LEAST_LIKENESS * lengths * lengths[0]).any():
        raise ArgumentError(
            "the trainers' hidden weights have little in common, so their mean would be no model; "
            "start all from copies of one trained model"
        )
