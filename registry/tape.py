"""The interface through which a layer records its ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from packgrad.core import Format, Kernel
from packgrad.core.checks import Shape
from packgrad.registry.parameter import Parameter


class Wire(Protocol):
    """A tensor that exists only while a sample passes. It is written once, and holds no values."""

    @property
    def shape(self) -> Shape:
        """Of one sample."""

    @property
    def size(self) -> int: ...

    @property
    def format(self) -> Format: ...

    @property
    def written(self) -> bool:
        """Whether an op that writes it has been recorded."""


class Tape(Protocol):
    """Takes the ops of one layer. An op whose result nothing reads is dropped.

    A layer therefore records everything that backward might want, and pays only for what it uses.
    """

    @property
    def training(self) -> bool:
        """False in a plan for `predict` or `evaluate`."""

    @property
    def samples(self) -> int:
        """The most samples that are in memory at once."""

    @property
    def clipped(self) -> bool:
        """Whether the optimizer has `clip`. An outlier should then not spoil a statistic either."""

    @property
    def measuring(self) -> bool:
        """Whether the layer is to take its running statistics wholly from these samples."""

    def write(
        self,
        kernel: Kernel,
        operands: Sequence[Wire | Parameter],
        target: Wire | Parameter,
        *,
        arithmetic: str | None = None,
    ) -> None:
        """Records `target = kernel(*operands)`. A parameter as target must be a statistic.

        `arithmetic` overrides the layer's precision, for an op that only makes sense in one.
        """

    def accumulate(
        self,
        kernel: Kernel,
        operands: Sequence[Wire | Parameter],
        parameter: Parameter,
        *,
        arithmetic: str | None = None,
    ) -> None:
        """Records adding `kernel(*operands)` to the gradient of `parameter`, if it trains."""

    def convert(self, source: Wire, target: Wire) -> None:
        """Records a conversion to the format of `target`, which has as many elements."""

    def view(self, source: Wire, target: Wire) -> None:
        """Like `convert`, but where the formats agree `target` is the same memory."""

    def wire(
        self,
        name: str,
        shape: int | Sequence[int],
        *,
        shared: bool = False,
        opaque: bool = False,
        saved: bool = False,
    ) -> Wire:
        """The layer's own float32 wire of this name, the same in forward and in backward.

        A `shared` wire belongs to the whole micro-batch, and gets the sum over its samples. An
        `opaque` one is never converted, so it can hold exact statistics or 32 bits of anything.
        A `saved` one is written straight in the layer's format `saved`, if it has one.
        """

    def note_rows(self, y: Wire, with_bias: Kernel) -> None:
        """Says of the op just recorded, on (x, weight[, bias]), that row i makes channel i of `y`.

        A gain and a shift after it may then be folded in. `with_bias` is its kernel with a bias.
        """

    def note_affine(
        self,
        x: Wire,
        y: Wire,
        parameters: Sequence[Parameter],
        affine: Callable[..., tuple[Any, Any]],
        constant: bool = True,
    ) -> None:
        """Says that the ops so far make `y` of `x` by a gain and a shift for each channel.

        `affine` gives both from the values of `parameters`. Unless `constant`, training changes
        them even when none of the layer's parameters trains.
        """

    def branch(self, name: str, x: Wire) -> Wire:
        """Records the forward pass of the layer's branch of this name, and returns its output."""

    def branch_output(self, name: str) -> Wire:
        """What that branch gave in the forward pass, for backward to read."""

    def branch_backward(self, name: str, dy: Wire) -> Wire | None:
        """Records that branch's backward pass. Returns its input's gradient, if that is needed."""
