"""Keeps what a frozen front makes of each sample, so that the epochs of a fit run only the head."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from packgrad.core import Tensor
from packgrad.core.errors import NonFiniteError
from packgrad.core.loop import Loop
from packgrad.core.tensor import location_of
from packgrad.graph.fronts import Halves, cut_at_front
from packgrad.graph.graph import Graph
from packgrad.graph.planning.binding import Binding
from packgrad.graph.planning.plan import Plan
from packgrad.model.inference import stored_outputs
from packgrad.model.samples import Samples

#: The most that one fit keeps. With more to keep, it runs the front in every epoch.
MOST_BYTES = 256 << 20


class Shortcut(NamedTuple):
    """The loop of a head, and the samples as they reach it."""

    loop: Loop
    samples: Samples


class FrontCache:
    """For one fit. If `watchful`, it notices writes to the samples and to the front's tensors."""

    def __init__(self, samples: Samples, watchful: bool) -> None:
        self._samples, self._watchful = samples, watchful
        self._graph: Graph | None = None
        self._halves: Halves | None = None
        self._contents: object = None
        self._ready: tuple[Binding, Shortcut] | None = None

    def shortcut(
        self, graph: Graph, tensors: Mapping[str, Tensor], loop_of: Callable[[Binding], Loop]
    ) -> Shortcut | None:
        """What gives the same bytes as the planned `graph` on the samples, if there is a way."""
        if graph is not self._graph:
            self._graph, self._halves, self._contents = graph, cut_at_front(graph), None
        if self._halves is None:
            self._ready = None
            return None
        front, head = self._halves
        if len(self._samples) * front.outputs["y"].sample_bytes > MOST_BYTES:
            self._ready = None
            return None
        if (contents := self._contents_for(front, tensors)) != self._contents:
            self._ready = None  # The old results go before the new ones come.
            if (reached := self._through(front, tensors)) is not None:
                binding = _bound(head, tensors)
                self._ready = binding, Shortcut(loop_of(binding), reached)
            self._contents = contents
        if self._ready is None:
            return None
        binding, shortcut = self._ready
        binding.folded.refresh()
        return shortcut

    def _contents_for(self, front: Graph, tensors: Mapping[str, Tensor]) -> list[object]:
        """Writes in place leave no trace, so this is compared from epoch to epoch."""
        if not self._watchful:
            return []
        parts = (part for name in front.stored for part in location_of(tensors[name])[:3])
        checksums = (zlib.crc32(piece.x.data) for piece in self._samples.pieces(1))
        return [*(part.tobytes() for part in parts), *checksums]

    def _through(self, front: Graph, tensors: Mapping[str, Tensor]) -> Samples | None:
        """None if that fails: the whole graph then fails in its turn, after the steps before."""
        reached = copy.copy(self._samples)
        try:
            reached.x = stored_outputs(_bound(front, tensors), self._samples)
        except (NonFiniteError, MemoryError):
            return None
        return reached


def _bound(half: Graph, tensors: Mapping[str, Tensor]) -> Binding:
    # The passes have seen the whole. On a half they could find more, and change its rounding.
    return Binding(Plan(half, rewrite=lambda graph: graph), tensors)
