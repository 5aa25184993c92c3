"""The losses, as ops on a tape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from packgrad.core import Kernel, checks
from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, CapabilityError, ShapeError
from packgrad.core.kernels import losses
from packgrad.core.op import Op
from packgrad.graph.recorder import Node
from packgrad.graph.slots import Slot, Stored, Wire, noise_of
from packgrad.graph.tape import Recording
from packgrad.model.heads import TAUGHT, untaught
from packgrad.model.inheritance import source_of
from packgrad.model.probabilities import probabilities_of, softmax_of
from packgrad.registry import Layer

#: The name of the tensor that holds the class weights.
WEIGHTS = "loss.weights"

#: The nodes that are left for backward, and their `dy`.
Rest = tuple[Sequence[Node], Wire | None]


@dataclass
class Ledger:
    """Where a loss records. `outputs` gets its "loss" and, if samples differ in that, "weight"."""

    recording: Recording
    outputs: dict[str, Wire] = field(default_factory=dict)

    def write(self, name: str, shape: Shape, kernel: Kernel, *operands: Slot) -> Wire:
        wire = Wire(name, shape, layer="input", written=True)
        self.recording.ops.append(Op(kernel, operands, wire, owner="the loss"))
        return wire

    def output(self, name: str, kernel: Kernel, *operands: Slot) -> None:
        self.outputs[name] = self.write(name, (1,), kernel, *operands)
        self.outputs[name].opaque = True

    def weights(self, shape: Shape) -> Stored:
        return self.recording.stored.setdefault(WEIGHTS, Stored(WEIGHTS, shape, layer="input"))

    def gradient(self, nodes: Sequence[Node], fused: bool, kernel: Kernel, *operands: Slot) -> Rest:
        """In the format of the last node's output. If `fused`, it is the gradient at its input."""
        if not nodes or not nodes[-1].y.needs_grad:
            return (), None
        y, rounding = nodes[-1].y, nodes[-1].layer.precision.rounding
        dy = Wire("lossgrad", y.shape, y.format, "input", written=True)
        op = Op(kernel, operands, dy, rounding=rounding, owner="the loss", noise=noise_of(dy.name))
        self.recording.ops.append(op)
        return nodes[: len(nodes) - fused], dy


@dataclass(frozen=True)
class Loss:
    #: Whether it has class weights, which are a stored tensor.
    weighted: bool = False
    smoothing: float = 0.0

    name: ClassVar[str]
    #: Its targets are classes, or probabilities of classes.
    needs_classes: ClassVar[bool] = False
    #: Each of its targets answers a question of its own, from 0 for no to 1 for yes.
    is_binary: ClassVar[bool] = False
    #: Its targets are any numbers.
    is_regression: ClassVar[bool] = False
    #: If not, its target is the standardized input.
    needs_targets: ClassVar[bool] = True

    def check(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        """Refuses a model whose output it would misread."""
        self.check_head(layers)

    def check_head(self, layers: Sequence[Layer]) -> None:
        """The part of `check` that a change to a model can undo."""
        if untaught(layers) and not (self.needs_classes or self.is_binary):
            raise CapabilityError(
                f"the model has classes that were never taught, which loss={self.name!r} cannot "
                "teach; use loss='cross_entropy'"
            )
        if layers and source_of(layers[-1]).target_scaling and not self.is_regression:
            raise CapabilityError(
                f"the model's targets are standardized, but loss={self.name!r} fits no numbers; "
                "use loss='mse' or 'huber', or call standardize_targets(None, None)"
            )

    def mean_size(self, output_shape: Shape) -> int:
        """The mean factor of a batch is 1 / (samples * this)."""
        return math.prod(output_shape)

    def record(self, ledger: Ledger, nodes: Sequence[Node], y: Wire, target: Wire) -> Rest:
        raise NotImplementedError

    def of_errors(self, errors: NDArray[Any]) -> NDArray[Any]:
        """For regression: what errors of these sizes cost."""
        return np.asarray(errors**2)


class CrossEntropy(Loss):
    """Of logits, or of the probabilities that a Softmax gives and later layers only pass on."""

    name, needs_classes = "cross_entropy", True

    def check(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        super().check(layers, input_shape)
        found = probabilities_of(layers, input_shape)
        if found is not None and found.softmax is None:
            other = "mse" if found.sigmoid is None else "binary_cross_entropy"
            raise CapabilityError(
                f"cross-entropy takes logits or one probability per class, but {found.source} "
                f"{found.flaw}; leave that layer out, or use loss={other!r}"
            )

    def mean_size(self, output_shape: Shape) -> int:
        return 1

    def record(self, ledger: Ledger, nodes: Sequence[Node], y: Wire, target: Wire) -> Rest:
        if len(y.shape) != 1:
            raise ShapeError(
                f"cross-entropy takes one score per class, but the model gives shape {y.shape}; "
                "end it with Flatten() or Linear, or use loss='mse'"
            )
        place = softmax_of([node.layer for node in nodes], nodes[0].x.shape) if nodes else None
        fused, logits = place is not None, y
        if place is not None:
            nodes, logits, y = nodes[: place + 1], nodes[place].x, nodes[place].y
        shares = self._shares(ledger, target) if self.weighted or self.smoothing else target
        ledger.output("loss", losses.CrossEntropy(y.size, fused), logits, shares, *[y] * fused)
        if fused and shares is target:
            return ledger.gradient(nodes, fused, losses.Difference(1), y, target)
        kernel = losses.CrossEntropyGrad(y.size, shares is not target)
        return ledger.gradient(nodes, fused, kernel, logits, shares)

    def _shares(self, ledger: Ledger, target: Wire) -> Wire:
        weights = [ledger.weights(target.shape)] if self.weighted else []
        if weights:
            ledger.output("weight", losses.SampleWeight(target.size), target, *weights)
        taught = [slot for name, slot in ledger.recording.stored.items() if name == TAUGHT]
        kernel = losses.ClassShares(target.size, self.smoothing, self.weighted, bool(taught))
        return ledger.write(
            "shares of the classes", target.shape, kernel, target, *weights, *taught
        )


class BinaryCrossEntropy(Loss):
    """Of logits, or of what a Sigmoid gives and later layers only pass on."""

    name, is_binary = "binary_cross_entropy", True

    def check(self, layers: Sequence[Layer], input_shape: Shape) -> None:
        super().check(layers, input_shape)
        found = probabilities_of(layers, input_shape)
        if found is not None and found.sigmoid is None:
            raise CapabilityError(
                "binary cross-entropy takes logits or the values of a final Sigmoid, but the "
                f"output comes from {found.source}; end the model with a Sigmoid, or without both"
            )

    def record(self, ledger: Ledger, nodes: Sequence[Node], y: Wire, target: Wire) -> Rest:
        found = (
            probabilities_of([node.layer for node in nodes], nodes[0].x.shape) if nodes else None
        )
        place = None if found is None else found.sigmoid
        if place is not None:
            nodes, y = nodes[: place + 1], nodes[place].x
        operands = target, *([ledger.weights((2, y.size))] if self.weighted else []), y
        settings = y.size, self.smoothing, self.weighted
        ledger.output("loss", losses.BinaryCrossEntropy(*settings), *operands)
        kernel = losses.BinaryCrossEntropyGrad(*settings)
        return ledger.gradient(nodes, place is not None, kernel, *operands)


class MeanSquaredError(Loss):
    name, is_regression = "mse", True

    def record(self, ledger: Ledger, nodes: Sequence[Node], y: Wire, target: Wire) -> Rest:
        ledger.output("loss", losses.SquaredError(y.size), y, target)
        return ledger.gradient(nodes, False, losses.Difference(2), y, target)


class Huber(Loss):
    """With a delta of 1, which suits standardized targets."""

    name, is_regression = "huber", True

    def record(self, ledger: Ledger, nodes: Sequence[Node], y: Wire, target: Wire) -> Rest:
        ledger.output("loss", losses.Huber(y.size), y, target)
        return ledger.gradient(nodes, False, losses.HuberGrad(), y, target)

    def of_errors(self, errors: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.where(errors < 1, errors**2 / 2, errors - 0.5))


class Reconstruction(MeanSquaredError):
    name, is_regression, needs_targets = "reconstruction", False, False

    def record(self, ledger: Ledger, nodes: Sequence[Node], y: Wire, target: Wire) -> Rest:
        if y.shape not in (shapes := dict.fromkeys([target.shape, (target.size,)])):
            raise ShapeError(
                "to reconstruct its input, the model must give shape "
                f"{' or '.join(map(str, shapes))}, but it gives {y.shape}"
            )
        return super().record(ledger, nodes, y, target)


LOSSES: dict[str, Loss] = {
    kind.name: kind()
    for kind in (CrossEntropy, MeanSquaredError, BinaryCrossEntropy, Huber, Reconstruction)
}


def loss_named(name: str, weighted: bool = False, smoothing: float = 0.0) -> Loss:
    loss = LOSSES[checks.one_of("loss", name, LOSSES)]
    smoothing = checks.real_number("label_smoothing", smoothing, most=1)
    if (weighted or smoothing) and not (loss.needs_classes or loss.is_binary):
        option = "class_weight" if weighted else "label_smoothing"
        raise ArgumentError(f"{option} needs a loss for classes, but the loss is {name!r}")
    return type(loss)(weighted, smoothing)
