"""Whether a model ends in logits or in probabilities, by what its layers declare and record."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from packgrad.core import identity
from packgrad.core.checks import Shape
from packgrad.graph.recorder import Node
from packgrad.graph.slots import Wire
from packgrad.graph.tape import Recording
from packgrad.registry import Layer
from packgrad.registry.layer import describe, shapes_through


class Probabilities(NamedTuple):
    """The layer whose values from 0 to 1 make up a chain's output."""

    #: How messages name it.
    source: str
    #: Its place in the chain, if it gives one probability for each class, and the output ranks the
    #: classes as those do.
    softmax: int | None = None
    #: If not, why not.
    flaw: str = ""
    #: Its place in the chain, if each output is the sigmoid of a logit.
    sigmoid: int | None = None
    #: Whether that layer is a softmax, on any axis.
    normalizes: bool = False


def probabilities_of(
    layers: Sequence[Layer], shape: Shape, prefix: str = "", found: Probabilities | None = None
) -> Probabilities | None:
    """None if the chain gives logits. `found` is that of its input."""
    shapes = shapes_through(layers, shape, prefix)
    for index, layer in enumerate(layers):
        path, before, after = f"{prefix}{index}", shapes[index], shapes[index + 1]
        name = describe(path, layer)
        if found and found.softmax is not None and layer.keeps_order(before):
            continue
        if found and _squashes_again(layer, before, found):
            found = _through(name, found)
        elif gives_one_distribution(layer, after):
            found = Probabilities(name, softmax=index, normalizes=True)
        elif layer.gives_probabilities:
            axis = layer.softmax_axis(after)
            part = "row" if axis == len(after) - 1 else f"line along dim {axis + 1}"
            flaw = f"normalizes each {part} of shape {after} by itself"
            found = Probabilities(name, flaw=flaw, normalizes=True)
        elif layer.gives_fractions:
            flaw = "gives values from 0 to 1 that need not add up to 1"
            found = Probabilities(name, flaw=flaw, sigmoid=index if layer.is_sigmoid else None)
        else:
            branches = layer.branches().items()
            inputs = [probabilities_of(b, before, f"{path}.{key}.", found) for key, b in branches]
            first = None if None in inputs else [*inputs, found][0]
            if first is None or not (
                layer.keeps_scale or _only_passes_on(path, layer, before, after)
            ):
                found = None
            elif layer.keeps_scale or inputs:
                found = _through(name, first)
    return found


def _squashes_again(layer: Layer, shape: Shape, found: Probabilities) -> bool:
    """A softmax of a hidden layer's sigmoids is an ordinary way to end. The rest are mistakes."""
    takes_logits = layer.gives_probabilities or layer.keeps_order(shape)
    return layer.gives_fractions or (takes_logits and found.normalizes)


def _through(name: str, found: Probabilities) -> Probabilities:
    flaw = found.flaw or f"gives probabilities that then go through {name}"
    return Probabilities(found.source, flaw=flaw, normalizes=found.normalizes)


def gives_one_distribution(layer: Layer, shape: Shape) -> bool:
    """Whether all of an output of this shape adds up to 1."""
    if not layer.gives_probabilities:
        return False
    return not shape or shape[layer.softmax_axis(shape)] == math.prod(shape)


def softmax_of(layers: Sequence[Layer], shape: Shape) -> int | None:
    """The place of the layer whose probabilities decide the chain's output, if there is one."""
    found = probabilities_of(layers, shape)
    return None if found is None else found.softmax


def _only_passes_on(path: str, layer: Layer, before: Shape, after: Shape) -> bool:
    """Whether, in prediction, the layer itself records nothing but views and conversions."""
    if layer.parameters():
        return False
    x, y = Wire("input", before, written=True), Wire("output", after, layer.precision.wires, path)
    node = Node(Recording(training=False), path, layer, x, y)
    node.forward()
    return all(op.kernel is identity for op in node.recording.ops if op.owner == node.owner)
