"""One use of a Keras layer: its options, its weights, and the neutral nodes that it becomes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from packgrad.core.checks import Shape, checked_shape
from packgrad.core.errors import FileFormatError, ShapeError
from packgrad.importing.building import shape_after
from packgrad.importing.graph import Constant, Node, UnsupportedError, Value, blaming_the_file
from packgrad.importing.keras.entries import Entry, kind_of
from packgrad.importing.keras.file import Array
from packgrad.support.limits import check_limit


class Call:
    """One use of a layer. `x` is its first input, and then what its latest node gives."""

    def __init__(
        self,
        entry: Entry,
        weights: list[Array],
        inputs: list[Value],
        version: int,
        nodes: list[Node],
    ) -> None:
        self.kind, self.config = kind_of(entry), entry["config"]
        self.weights, self.version, self.nodes = weights, version, nodes
        self.x, *self.others = inputs

    def output(self, read: Callable[[Call], None]) -> Value:
        with blaming_the_file(f"layer {self.config.get('name')!r}"):
            read(self)
            if self.others:
                raise UnsupportedError("with several inputs")
            if self.weights:
                raise FileFormatError(f"it has {len(self.weights)} weights too many")
        return self.x

    @property
    def channel_axis(self) -> int:
        formats = {None: -1, "channels_last": -1, "channels_first": 1}
        return formats[self.config.get("data_format")]

    def spatial_axes(self, dims: int) -> range:
        if len(self.x.shape) != dims + 2:
            raise UnsupportedError(f"on a tensor of {len(self.x.shape)} axes")
        return range(2, dims + 2) if self.channel_axis == 1 else range(1, dims + 1)

    def sizes(self, name: str, dims: int, default: Any = None) -> Shape:
        sizes = self.config.get(name) or default
        sizes = checked_shape(name, sizes if isinstance(sizes, list | tuple) else [sizes] * dims)
        if len(sizes) != dims:
            raise ShapeError(f"its {name} is {sizes}")
        return sizes

    def axes(self) -> list[int]:
        """The option `axis`, as rising numbers that are not negative."""
        axes = self.config.get("axis", -1)
        axes = [] if axes is None else axes if isinstance(axes, list) else [axes]
        return sorted(range(len(self.x.shape))[axis] for axis in axes)

    def one_axis(self) -> int:
        if len(axes := self.axes()) != 1:
            raise UnsupportedError("along several axes")
        if not axes[0]:
            raise UnsupportedError("along the batch axis")
        return axes[0]

    def take(self, *shape: int) -> Array:
        """The next weight."""
        if not self.weights:
            raise FileFormatError("the file lacks one of its weights")
        if (weight := self.weights.pop(0)).shape != shape:
            raise ShapeError(f"it needs a weight of shape {shape}, but has {weight.shape}")
        return weight

    def take_if(self, option: str, *shape: int) -> Constant | None:
        return Constant(self.take(*shape)) if self.config.get(option, True) else None

    def add(self, op: str, **attributes: Any) -> None:
        self.put(op, [self.x], shape_after(op, self.x, attributes), attributes)

    def put(self, op: str, inputs: list[Value], shape: Shape, attributes: dict[str, Any]) -> None:
        check_limit("activations for one sample", math.prod(shape))
        self.x = Value(shape)
        self.nodes.append(Node(op, inputs, self.x, attributes, self.kind))

    def affine(self, scale: Any = 1, shift: Any = 0) -> None:
        scale, shift = (Constant(np.asarray(part, np.float32)) for part in (scale, shift))
        self.add("affine", scale=scale, shift=shift)

    def pad(self, amounts: dict[int, Sequence[int]]) -> None:
        self.add("pad", amounts=[amounts.get(axis, (0, 0)) for axis in range(len(self.x.shape))])

    def crop(self, amounts: dict[int, Sequence[int]]) -> None:
        for axis, (before, after) in amounts.items():
            if min(before, after) < 0 or before + after >= self.x.shape[axis]:
                raise ShapeError(f"it cannot crop {self.x.shape[axis]} by {before} and {after}")
            if before or after:
                self.add("slice", axis=axis, start=before, stop=self.x.shape[axis] - after, step=1)
