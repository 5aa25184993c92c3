"""A chain of layers as it grows, with the layout and the grid of what it gives so far."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from packgrad import layers as L
from packgrad.core import Format
from packgrad.core.checks import Shape
from packgrad.core.errors import ShapeError
from packgrad.importing.element_order import ElementOrder
from packgrad.importing.graph import Value
from packgrad.registry import Layer, Precision
from packgrad.support.limits import check_limit


class Chain:
    """Reshapes and transposes change only `layout`. Data moves when a layer needs it to."""

    def __init__(self, start: Value, sample_shape: Shape) -> None:
        self.layers: list[Layer] = []
        self.layout = ElementOrder.plain(start.shape)
        #: The grid that the next layer reads its input on.
        self.grid = start.grid
        #: The shape and the grid of what the last layer really gives.
        self.stored_shape = sample_shape
        self.stored_grid: Format | None = None

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def branch(self) -> Chain:
        """An empty chain that starts where this one ends."""
        branch = copy.copy(self)
        branch.layers, branch.stored_grid = [], self.grid or self.stored_grid
        return branch

    def follow(self, branch: Chain) -> None:
        """Goes on as a branch does that started where this chain ends."""
        self.layout, self.grid, self.stored_shape = branch.layout, branch.grid, branch.stored_shape
        if branch.layers:
            self.stored_grid = branch.stored_grid
        self.layers += branch.layers

    def append(self, layer: Layer, grid: Format | None, *, in_float: bool = False) -> None:
        """Adds a layer that takes the data as it is stored, and gives its result on `grid`."""
        arithmetic = "int8" if grid and not in_float else None
        fields = {"inputs": self.grid, "wires": grid, "arithmetic": arithmetic}
        layer.precision = Precision(**fields | layer.precision.given)
        self.stored_shape = tuple(layer.output_shape(self.stored_shape))
        check_limit("activations for one sample", math.prod(self.stored_shape))
        self.grid = self.stored_grid = grid
        self.layers.append(layer)

    def apply(self, layer: Layer, grid: Format | None) -> None:
        """Adds a layer that sees the tensor as `shape` has it."""
        if self.shape[0] != 1:
            raise ShapeError(f"it takes one sample at a time, but got shape {self.shape}")
        self.store_as(self.shape[1:])
        self.append(layer, grid)
        self.layout = ElementOrder.plain((1, *self.stored_shape))

    def reshape(self, shape: Sequence[int]) -> None:
        if math.prod(shape) != math.prod(self.shape):
            raise ShapeError(f"it cannot give shape {tuple(shape)} to a tensor of {self.shape}")
        self.layout = ElementOrder(tuple(shape), self.layout.runs)

    def transpose(self, order: Sequence[int]) -> None:
        if sorted(order) != list(range(len(self.shape))):
            raise ShapeError(f"{tuple(order)} is no order for the axes of {self.shape}")
        while (layout := self.layout.transposed(order)) is None:
            self._put_in_order()
        self.layout = layout

    @contextmanager
    def turned(self, order: Sequence[int]) -> Iterator[None]:
        """Within this block, the tensor has its axes in this order."""
        self.transpose(order)
        yield
        self.transpose(np.argsort(order).tolist())

    @contextmanager
    def as_stored(self) -> Iterator[list[int]]:
        """For adding layers that take any order of axes. Gives the axes that they will see."""
        order = self.layout.cheapest_order()
        with self.turned(order):
            skipped = self.shape[0] == 1 < len(order)
            self.store_as(self.shape[skipped:])
            yield order[skipped:]
            self.layout = ElementOrder.plain((1,) * skipped + self.stored_shape)

    def store_as(self, shape: Shape) -> None:
        """Makes the last layer give the elements in order, in this shape."""
        self._put_in_order()
        self.view_as(shape)

    def view_as(self, shape: Shape) -> None:
        """Makes the last layer give this shape, and moves no element."""
        if shape != self.stored_shape:
            self.append(L.Flatten() if len(shape) == 1 else L.Reshape(*shape), self.grid)

    def land_on_grid(self) -> None:
        """Rounds to `grid` now, where no layer will follow that does so as it reads."""
        if self.grid and self.grid != self.stored_grid:
            self.append(L.Quantization(), self.grid)

    def _put_in_order(self) -> None:
        if self.layout.is_plain:
            return
        axes = self.layout.runs_by_axis() or [list(self.layout.runs)]
        runs = [run for axis in axes for run in axis]
        stored = sorted(runs, key=lambda run: -run.stride)
        self.view_as(tuple(run.size for run in stored))
        self.append(L.Permute(0, *(1 + stored.index(run) for run in runs)), self.grid)
        self.layout = ElementOrder.plain(self.shape)
