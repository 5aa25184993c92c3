"""Which samples give the statistics of layers such as BatchNorm. A single one never does."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from packgrad.core.loop import Counters
from packgrad.graph.planning.binding import Binding, loop_for
from packgrad.graph.planning.plan import Plan
from packgrad.graph.tape import Recording
from packgrad.model.graphs import Draft, Network, weights_of
from packgrad.model.samples import Piece, Samples
from packgrad.registry import Layer
from packgrad.registry.layer import walk

#: The most samples that give statistics together, if nobody chose a `micro_batch`.
USUAL_GROUP = 32
#: The fewest and the most from which statistics are measured.
_FEWEST_MEASURED, _MOST_MEASURED = 16, 128

#: How many samples make a step, or 0 for no steps; and the samples.
Stretch = tuple[int, Iterator[Piece]]


def use_batch_statistics(layers: Sequence[Layer]) -> bool:
    return any(layer.uses_batch_statistics for _, layer in walk(layers))


def come_class_by_class(samples: Samples, batch_size: int) -> bool:
    """Whether the target changes less than once in a batch, which then stands for one class."""
    if (y := samples.y) is None:
        return False
    changes = np.count_nonzero((y[1:] != y[:-1]).any(axis=tuple(range(1, y.ndim))))
    return bool(changes * batch_size < len(samples))


def in_groups(
    samples: Samples, batch_size: int, order: NDArray[np.int64] | None
) -> Iterator[Stretch]:
    """Each batch in even parts. A last sample that would be alone joins the batch before it."""
    rows, size = np.arange(len(samples)) if order is None else order, batch_size or len(samples)
    for batch in np.split(rows, range(size, len(rows) - 1, size)):
        groups = np.array_split(batch, -(-len(batch) // USUAL_GROUP))
        yield batch_size and len(batch), map(samples.piece, groups)


def measure_fresh(model: Network, samples: Samples) -> None:
    """Gives layers that have never learned the statistics of some of these samples."""
    layers = ((path, layer) for path, layer in walk(model.layers) if layer.uses_batch_statistics)
    _measure(model, {path for path, layer in layers if layer.is_fresh}, samples)


def measure_lagging(model: Network, samples: Samples) -> None:
    """Measures anew where a small step of an earlier layer moves the mean by many deviations."""
    lagging, follows_training = set(), False
    for path, layer in walk(model.layers):
        if follows_training and layer.uses_batch_statistics and layer.has_large_offsets:
            lagging.add(path)
        follows_training |= any(parameter.trainable for parameter in layer.parameters().values())
    _measure(model, lagging, samples)


def _measure(model: Network, paths: Collection[str], samples: Samples) -> None:
    if not paths or len(samples) < _FEWEST_MEASURED:
        return
    rows = np.random.default_rng(0).permutation(len(samples))[:_MOST_MEASURED]
    recording = Recording(training=False, samples=len(rows), clipped=True, measured=paths)
    draft = Draft(model, recording)
    draft.whole(None)
    binding = Binding(Plan(draft.graph(recording.late_ops)), weights_of(model))
    binding.folded.refresh()
    loop_for(binding, Counters()).feed(samples.piece(rows), 0)
