"""The losses, as ops on a tape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from packgrad.core import Kernel
from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError, ShapeError
from packgrad.core.kernels import softmax
from packgrad.core.op import Op
from packgrad.graph.recorder import Node
from packgrad.graph.slots import Wire, stream_of
from packgrad.graph.tape import Recording
from packgrad.registry import Layer
from packgrad.training.endings import ending_of, softmax_of

_OWNER = "the loss"


class Loss(Protocol):
    #: Whether its targets must be classes, or probabilities of classes.
    needs_classes: bool

    def check(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        """Refuses a model whose output it would misread."""

    def mean_size(self, output_shape: Shape) -> int:
        """The mean factor of a batch is 1 / (samples * this)."""

    def record(
        self, recording: Recording, nodes: Sequence[Node], y: Wire, target: Wire, value: Wire
    ) -> tuple[Sequence[Node], Wire | None]:
        """Records the loss into `value`. Returns the nodes left for backward, and their `dy`."""


def _gradient(
    recording: Recording, nodes: Sequence[Node], kernel: Kernel, y: Wire, target: Wire
) -> Wire:
    """Records the loss's gradient, in the format of the model's output wire."""
    dy = Wire("lossgrad", y.shape, y.format, "input", written=True)
    rounding = nodes[-1].layer.precision.rounding
    op = Op(kernel, (y, target), dy, rounding=rounding, owner=_OWNER, stream=stream_of(dy.name))
    recording.ops.append(op)
    return dy


class CrossEntropy:
    """Of logits, or of the probabilities that a Softmax gives and later layers only pass on."""

    needs_classes = True

    def check(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        ending = ending_of(layers, input_shape)
        if ending is not None and ending.softmax is None:
            raise CapabilityError(
                f"cross-entropy takes logits or one probability per class, but {ending.source} "
                f"{ending.flaw}; leave that layer out, or use loss='mse'"
            )

    def mean_size(self, output_shape: Shape) -> int:
        return 1

    def record(
        self, recording: Recording, nodes: Sequence[Node], y: Wire, target: Wire, value: Wire
    ) -> tuple[Sequence[Node], Wire | None]:
        if len(y.shape) != 1:
            raise ShapeError(
                f"cross-entropy takes one score per class, but the model gives shape {y.shape}; "
                "end it with Flatten() or Linear, or use loss='mse'"
            )
        place = softmax_of([node.layer for node in nodes], nodes[0].x.shape) if nodes else None
        fused = place is not None
        if place is not None:
            nodes, y = nodes[: place + 1], nodes[place].y
        operands = (nodes[-1].x, target, y) if fused else (y, target)
        recording.ops.append(Op(softmax.CrossEntropy(y.size, fused), operands, value, owner=_OWNER))
        if not y.needs_grad:
            return (), None
        kernel = softmax.Difference(1) if fused else softmax.CrossEntropyGrad(y.size)
        return nodes[:-1] if fused else nodes, _gradient(recording, nodes, kernel, y, target)


class MeanSquaredError:
    needs_classes = False

    def check(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        pass

    def mean_size(self, output_shape: Shape) -> int:
        return math.prod(output_shape)

    def record(
        self, recording: Recording, nodes: Sequence[Node], y: Wire, target: Wire, value: Wire
    ) -> tuple[Sequence[Node], Wire | None]:
        recording.ops.append(Op(softmax.SquaredError(y.size), (y, target), value, owner=_OWNER))
        if not y.needs_grad:
            return (), None
        return nodes, _gradient(recording, nodes, softmax.Difference(2), y, target)


LOSSES: dict[str, Loss] = {"cross_entropy": CrossEntropy(), "mse": MeanSquaredError()}
