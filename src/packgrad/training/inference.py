"""Running a model forward only, in memory that does not grow with the data."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.loop import Counters, Loop, first_non_finite
from packgrad.graph.binding import Binding, loop_for
from packgrad.graph.plan import Plan
from packgrad.registry import revisions
from packgrad.registry.layer import revision_of
from packgrad.training.alerts import warn
from packgrad.training.graphs import Network, inference_graph, weights_of
from packgrad.training.losses import Loss
from packgrad.training.samples import Piece, Samples


class Watch:
    """Tells whether a model has changed since `note` was last called."""

    def __init__(self) -> None:
        self._latest = -1
        self._seen: object = None

    def note(self, model: Network) -> None:
        self._latest, self._seen = revisions.latest, (revision_of(model.layers), model._scaling)

    def changed(self, model: Network) -> bool:
        latest = revisions.latest
        if latest != self._latest and self._seen == (revision_of(model.layers), model._scaling):
            self._latest = latest
        return latest != self._latest


class Inference:
    """Keeps an inference plan current. Each thread has its own, so they can predict at once."""

    def __init__(self, loss: Loss | None = None, micro_batch: int = 1) -> None:
        self._loss, self._micro_batch = loss, micro_batch
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Inference, (self._loss, self._micro_batch)

    def run(
        self, model: Network, samples: Samples
    ) -> Iterator[tuple[Piece, NDArray[np.float32], float]]:
        """Each piece of `samples`, with a row of output for each and the sum of their losses."""
        loop, counters, size = self._current(model)
        rows = samples.rows_at_once(self._micro_batch, size)
        warned = False
        for start in range(0, len(samples), rows):
            piece = samples.piece(range(start, min(start + rows, len(samples))))
            outputs = np.empty((len(piece.x), size), np.float32)
            counters.loss = position = 0
            while position < len(outputs):
                position = loop.feed(piece, position, outputs=outputs)
            if not warned and (row := first_non_finite(outputs)) >= 0:
                warned = True
                warn(
                    f"the prediction for sample {start + row} holds a NaN or an infinity, and "
                    "later ones may too; look for huge inputs or weights"
                )
            yield piece, outputs, counters.loss

    def _current(self, model: Network) -> tuple[Loop, Counters, int]:
        local = self._local
        if not hasattr(local, "watch") or local.watch.changed(model):
            plan = Plan(inference_graph(model, self._loss, self._micro_batch))
            counters = Counters()
            binding = Binding(plan, weights_of(model))
            loop, local.folded = loop_for(binding, counters), binding.folded
            local.ready, local.watch = (loop, counters, plan.graph.outputs["y"].size), Watch()
            local.watch.note(model)
        local.folded.refresh()
        ready: tuple[Loop, Counters, int] = local.ready
        return ready
