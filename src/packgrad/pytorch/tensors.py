"""The tensors of a forward, each standing for a value of the neutral graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx, nn

from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError, PackgradError
from packgrad.importing.graph import Node, Value
from packgrad.pytorch.matching import Counterparts
from packgrad.registry import Layer
from packgrad.registry.layer import shapes_through


class _Batch:
    def __repr__(self) -> str:
        return "batch"


#: The number of samples, which is not known.
BATCH: Any = _Batch()


def leaves(arguments: Any) -> list[Any]:
    found: list[Any] = []
    fx.node.map_aggregate(arguments, found.append)
    return found


class Recording:
    """The neutral nodes so far, and where in the module the next one comes from."""

    def __init__(self, counterparts: Counterparts) -> None:
        self.counterparts = counterparts
        self.nodes: list[Node] = []
        self.label = ""
        self.owner = nn.Module()
        self._earlier: dict[Value, int] = {}  # a bit for each node that leads to a value

    def add(
        self, op: str, inputs: Sequence[Value], shape: Sequence[int], /, **settings: Any
    ) -> Value:
        output = Value(tuple(shape))
        self._earlier[output] = 1 << len(self.nodes)
        for value in inputs:
            self._earlier[output] |= self._earlier.get(value, 0)
        self.nodes.append(Node(op, inputs, output, settings, self.label))
        return output

    def steps_to(self, value: Value) -> int:
        return self._earlier.get(value, 0).bit_count()


@dataclass(eq=False)
class Tensor:
    """As in PyTorch, in-place operations change it. Its value always has the batch axis first."""

    recording: Recording
    value: Value
    #: Where the module has the batch axis.
    batch: int = 0
    #: All tensors that may share its memory.
    views: list[Tensor] = field(default_factory=list)
    overwritten: bool = False

    def __post_init__(self) -> None:
        self.views.append(self)

    @property
    def shape(self) -> Shape:
        """That of one sample."""
        return self.value.shape[1:]

    @property
    def sizes(self) -> Shape:
        """The shape as the module sees it."""
        return (*self.shape[: self.batch], BATCH, *self.shape[self.batch :])

    def dim(self, dim: int) -> int:
        """One of the module's axes, counted from the front."""
        if not -len(self.sizes) <= dim < len(self.sizes):
            raise CapabilityError(f"a tensor of shape {self.sizes} has no axis {dim}")
        return dim % len(self.sizes)

    def axis(self, dim: int) -> int:
        """The value's axis for one of the module's, which must lie within a sample."""
        if (dim := self.dim(dim)) == self.batch:
            raise CapabilityError(f"axis {dim} counts the samples, which must stay apart")
        return dim + (dim < self.batch)

    def axes(self, dims: int | Sequence[int] | None) -> list[int]:
        """No axes stand for all, as in PyTorch's reductions."""
        given = [dims] if isinstance(dims, int) else dims or range(len(self.sizes))
        return sorted({self.axis(dim) for dim in given})

    def expect_batch_first(self) -> None:
        if self.batch:
            raise CapabilityError(f"it needs the samples along axis 0, but got shape {self.sizes}")

    def then(self, op: str, shape: Sequence[int] | None = None, /, **settings: Any) -> Tensor:
        """The result of a neutral operator, whose samples have `shape`."""
        after = (1, *(self.shape if shape is None else shape))
        value = self.recording.add(op, [self.value], after, **settings)
        return Tensor(self.recording, value, self.batch)

    def through(self, step: nn.Module | Layer) -> Tensor:
        """The result of a layer, or of the layer that stands for a module."""
        if not isinstance(step, Layer):
            step = self.recording.counterparts.layer_for(step, self.shape)
        try:
            shape = shapes_through([step], self.shape)[-1]
        except PackgradError as error:  # its number in the model is not known yet
            raise type(error)(str(error).removeprefix("layer 0 ")) from None
        return self.then("layer", shape, layer=step)

    def copy(self, batch: int | None = None) -> Tensor:
        return Tensor(self.recording, self.value, self.batch if batch is None else batch)

    def view(self, result: Tensor, batch: int | None = None) -> Tensor:
        """`result`, as a tensor that may share this one's memory."""
        batch = result.batch if batch is None else batch
        return Tensor(self.recording, result.value, batch, self.views)

    def become(self, result: Tensor) -> Tensor:
        for view in self.views:
            view.overwritten = view is not self
        self.value, self.batch = result.value, result.batch
        return self
