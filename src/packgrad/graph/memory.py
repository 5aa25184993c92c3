"""The account of a plan's memory."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from packgrad.graph.arena import Buffer
from packgrad.graph.plan import Plan
from packgrad.graph.plot import plot_arena
from packgrad.support.console import plain_text, table

if TYPE_CHECKING:
    from rich.table import Table


class LayerMemory(NamedTuple):
    """One layer's stored bytes, and its share of the arena at the peak."""

    name: str
    weights: int
    grads: int
    optimizer: int
    at_peak: int


@dataclass(frozen=True)
class Memory:
    """Every byte that a training step touches. It prints as a table."""

    #: Stored tensors, with their scales and zero points.
    weights: int
    grads: int
    optimizer: int
    #: The most that wires, masks, the sample and its label take at once.
    activations: int
    #: The rest of the arena: staging, kernels' scratch, alignment and gaps.
    scratch: int
    #: The weights that nothing writes, which a device can leave in flash.
    flash: int
    #: The op that needs the most of the arena.
    peak: str = field(compare=False)
    layers: tuple[LayerMemory, ...] = field(compare=False, repr=False)
    _buffers: tuple[Buffer, ...] = field(compare=False, repr=False)

    @property
    def total(self) -> int:
        return self.weights + self.grads + self.optimizer + self.activations + self.scratch

    @property
    def ram(self) -> int:
        return self.total - self.flash

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draws the arena, offset against time, into `path` if given; returns the figure."""
        return plot_arena(self._buffers, f"The arena. Its peak is at {self.peak}", path)

    def __rich__(self) -> Table:
        arena = self.activations + self.scratch
        gaps = arena - sum(layer.at_peak for layer in self.layers)
        return table(
            ["bytes", "weights", "grads", "optimizer", "arena at peak"],
            [layer for layer in self.layers if any(layer[1:])] + [("gaps", 0, 0, 0, gaps)],
            footer=("sum", self.weights, self.grads, self.optimizer, arena),
            caption=(
                f"total {self.total:,} = RAM {self.ram:,} + flash {self.flash:,}\n"
                f"arena {arena:,} = activations {self.activations:,} + scratch {self.scratch:,}\n"
                f"peak at {self.peak}"
            ),
        )

    def __str__(self) -> str:
        return plain_text(self)


def _bytes_alive(buffers: Iterable[Buffer], ops: int) -> list[int]:
    changes = [0] * (ops + 2)
    for buffer in buffers:
        changes[buffer.first] += buffer.nbytes
        changes[buffer.last + 1] -= buffer.nbytes
    return list(itertools.accumulate(changes))


def account(plan: Plan) -> Memory:
    stored = plan.graph.stored.values()
    by_layer: Counter[tuple[str, str]] = Counter()
    for slot in stored:
        by_layer[slot.layer, slot.role] += slot.nbytes

    alive = _bytes_alive(plan.needed, len(plan.ops))
    peak = alive.index(max(alive))
    for buffer in plan.needed:
        if buffer.first <= peak <= buffer.last:
            by_layer[buffer.layer, "at_peak"] += buffer.nbytes
    layers = tuple(
        LayerMemory(name, *(by_layer[path, column] for column in LayerMemory._fields[1:]))
        for path, name in plan.graph.names.items()
    )
    activations = max(_bytes_alive((b for b in plan.needed if not b.scratch), len(plan.ops)))
    op = plan.ops[peak]
    return Memory(
        weights=sum(layer.weights for layer in layers),
        grads=sum(layer.grads for layer in layers),
        optimizer=sum(layer.optimizer for layer in layers),
        activations=activations,
        scratch=plan.arena_bytes - activations,
        flash=sum(
            slot.nbytes for slot in stored if slot.role == "weights" and slot not in plan.written
        ),
        peak=f"op {peak} of {len(plan.ops)}, {op.kernel.name if op.kernel else ''} in {op.owner}",
        layers=layers,
        _buffers=tuple(plan.buffers),
    )
