"""Running a model forward only, in memory that does not grow with the data."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core import Tensor
from packgrad.core.loop import Counters, Loop, first_non_finite
from packgrad.graph.planning.binding import Binding, loop_for
from packgrad.graph.planning.plan import Plan
from packgrad.model.graphs import Network, inference_graph, weights_of
from packgrad.model.losses import LOSSES, Loss
from packgrad.model.samples import Piece, Samples
from packgrad.registry import revisions
from packgrad.registry.layer import revision_of
from packgrad.support.alerts import warn


class Result(NamedTuple):
    piece: Piece
    #: A row for each sample.
    outputs: NDArray[np.float32]
    #: The sum of their losses, and what its mean divides by.
    loss: float
    weight: float


class Watch:
    """Tells whether a model, or what `also` gives, has changed since `note` was last called."""

    def __init__(self, also: Callable[[], object] = tuple) -> None:
        self._latest, self._also = -1, also
        self._seen: object = None

    def note(self, model: Network) -> None:
        self._latest, self._seen = revisions.latest, self._state(model)

    def changed(self, model: Network) -> bool:
        latest = revisions.latest
        if latest != self._latest and self._seen == self._state(model):
            self._latest = latest
        return latest != self._latest

    def _state(self, model: Network) -> object:
        return revision_of(model.layers), model.fact_store.scalings, self._also()


class Inference:
    """Keeps an inference plan current. Each thread has its own, so they can predict at once."""

    def __init__(self, loss: Loss | None = None, micro_batch: int = 1) -> None:
        self._loss, self._micro_batch = loss, micro_batch
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Inference, (self._loss, self._micro_batch)

    def run(
        self, model: Network, samples: Samples, constants: Mapping[str, Tensor] | None = None
    ) -> Iterator[Result]:
        """Each piece of `samples` in turn. `constants` are the loss's tensors."""
        loop, counters, size = self._current(model, constants or {})
        rows = samples.rows_at_once(self._micro_batch, size)
        warned = False
        for start in range(0, len(samples), rows):
            piece = samples.piece(range(start, min(start + rows, len(samples))))
            outputs = np.empty((len(piece.x), size), np.float32)
            counters.loss = counters.weight = position = 0
            while position < len(outputs):
                position = loop.feed(piece, position, outputs=outputs)
            if not warned and (row := first_non_finite(outputs)) >= 0:
                warned = True
                warn(
                    f"the prediction for sample {start + row} holds a NaN or an infinity, and "
                    "later ones may too; look for huge inputs or weights"
                )
            yield Result(piece, outputs, counters.loss, counters.weight)

    def _current(
        self, model: Network, constants: Mapping[str, Tensor]
    ) -> tuple[Loop, Counters, int]:
        local = self._local
        if not hasattr(local, "watch") or local.watch.changed(model):
            plan = Plan(inference_graph(model, self._loss, self._micro_batch))
            counters = Counters()
            binding = Binding(plan, {**weights_of(model), **constants})
            loop, local.folded = loop_for(binding, counters), binding.folded
            local.ready, local.watch = (loop, counters, plan.graph.outputs["y"].size), Watch()
            local.watch.note(model)
        local.folded.refresh()
        ready: tuple[Loop, Counters, int] = local.ready
        return ready


def stored_outputs(binding: Binding, samples: Samples) -> NDArray[np.float32]:
    """A row for each sample, with the bytes of the output "y" as they are stored."""
    loop, words = loop_for(binding, Counters()), binding.plan.graph.outputs["y"].sample_bytes // 4
    outputs, done = np.empty((len(samples), words), np.float32), 0
    for piece in samples.pieces(binding.plan.samples):
        position = 0
        while position < len(piece.x):
            position = loop.feed(piece, position, outputs=outputs[done:])
        done += position
    return outputs


def reconstruction_scores(
    model: Network, x: ArrayLike, inference: Inference | None = None
) -> NDArray[np.float32]:
    """Each sample's reconstruction loss. An `inference` for that loss saves planning it anew."""
    loss = LOSSES["reconstruction"]
    results = (inference or Inference(loss)).run(model, Samples.labelled(model, loss, x, None))
    return np.concatenate([result.outputs[:, 0] for result in results])
