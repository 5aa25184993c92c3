"""A model's head, its last layer with parameters: new classes, and the grid of its output."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from packgrad.core import Tensor, quantize
from packgrad.core.errors import CapabilityError
from packgrad.core.kernels.losses import HideUntaught
from packgrad.core.tensor import location_of
from packgrad.registry import Capabilities, Layer, Parameter, Precision, Tape, Wire
from packgrad.registry.layer import describe, named_parameters
from packgrad.registry.rectifiers import (
    NO_RECTIFIER,
    implied_rectifiers,
    note_rectifier,
    note_rectifiers,
)

#: The path of the `Gate`, and the name of its tensor.
GATE, TAUGHT = "classes", "classes.taught"


class Gate(Layer):
    """Follows a head that was given more classes, and hides those that were never taught."""

    capabilities = Capabilities()

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.taught = Parameter(classes, lambda _, shape: np.zeros(shape), statistic=True)

    def forward(self, tape: Tape, x: Wire, y: Wire) -> None:
        tape.write(HideUntaught(x.size), [x, self.taught], y)

    def backward(self, tape: Tape, x: Wire, y: Wire, dy: Wire, dx: Wire | None) -> None:
        # A hidden class has no share of the probability, and so no gradient to hold back.
        if dx is not None:
            tape.view(dy, dx)


def head_of(layers: Sequence[Layer]) -> int | None:
    places = (index for index, layer in enumerate(layers) if named_parameters([layer]))
    return max(places, default=None)


def taught_of(layers: Sequence[Layer]) -> Tensor | None:
    """Positive for each class that has been taught. None if the head never grew."""
    return None if (head := head_of(layers)) is None else layers[head].taught_classes


def untaught(layers: Sequence[Layer]) -> list[int]:
    taught = taught_of(layers)
    return [] if taught is None else np.flatnonzero(taught.data <= 0).tolist()


def resized(layers: Sequence[Layer], outputs: int) -> tuple[int, Layer]:
    """The head's place, and a layer like it with so many outputs, whose parameters are empty."""
    if (head := head_of(layers)) is None:
        raise CapabilityError("the model has no layer with parameters, so no head")
    old = layers[head]
    if old.outputs_argument is None or old.arguments.get("groups", 1) != 1:
        raise CapabilityError(
            f"the last layer with parameters is {describe(str(head), old)}, but only a Linear or "
            "a convolution without groups can take another number of classes"
        )
    kind, args, kwargs = old.constructor_call.updated_from(old).replacing(
        **{old.outputs_argument: outputs}
    )
    new: Layer = kind(*args, **kwargs)
    new.precision = old.precision
    note_rectifiers([new], NO_RECTIFIER)
    for name, parameter in new.parameters().items():
        parameter.lr_factor = old.parameters()[name].lr_factor
    return head, new


def take_over(new: Layer, old: Layer, classes: int) -> None:
    """Gives a wider head the rows of the `old` one. Its further classes are untaught."""
    for name, parameter in new.parameters().items():
        source = old.parameters()[name]
        parameter.hold(_with_rows(source.value, parameter.shape[0]), parameter.format)
        parameter.trainable = source.trainable
    taught = np.zeros(new.parameters()["weight"].shape[0], np.float32)
    taught[:classes] = 1 if old.taught_classes is None else old.taught_classes.data
    new.taught_classes = quantize(taught, "float32")
    vars(new)["notes"] = dict(vars(old).get("notes", {}))


def free_after_head(layers: Sequence[Layer]) -> None:
    """For the layers after a head: a fixed grid between them would clamp a hidden class's logit."""
    for index, layer in enumerate(layers, 1):
        drop_grids(layer, ["inputs", "wires"] if index < len(layers) else ["inputs"])


def drop_grids(layer: Layer, fields: Sequence[str]) -> None:
    layer.precision = without_grids(layer.precision, fields)


def without_grids(precision: Precision, fields: Sequence[str]) -> Precision:
    held = [name for name in fields if getattr(getattr(precision, name), "grid", None)]
    return Precision(**precision.given | dict.fromkeys(held)) if held else precision


def note_loaded(layers: Sequence[Layer], values: Mapping[str, Tensor]) -> None:
    """Before `values` are loaded: a spare class counts as taught if it gets other weights."""
    head, taught = head_of(layers), taught_of(layers)
    if head is not None and taught is not None and (new := values.get(f"{head}.weight")):
        old = layers[head].parameters()["weight"].value
        same = quantize(old.numpy(), old.format).numpy()  # Loading encodes again.
        differs = (new.numpy() != old.numpy()) & (new.numpy() != same)
        taught.data[:] += differs.reshape(taught.size, -1).any(axis=1)


def _with_rows(old: Tensor, rows: int) -> Tensor:
    """New rows start as the mean of the old ones, which keep their codes and their scales."""
    values = old.numpy()
    mean = values.mean(axis=0, keepdims=True)
    new = quantize(np.concatenate([values, mean.repeat(rows - len(values), 0)]), str(old.format))
    shared, used = divmod(old.size * old.format.stored_bits, 8)
    new_bits = location_of(new).data[shared] & (0xFF << used & 0xFF) if used else 0
    for part, kept in zip(location_of(new)[:3], location_of(old)[:3], strict=True):
        part[: len(kept)] = kept
    location_of(new).data[shared] |= new_bits
    return new


def freed_fields(index: int, head: int) -> list[str]:
    """Those that lose their grid, from the head on."""
    return ["wires", "inputs"] if index > head else ["wires"]


def freed_precisions(layers: Sequence[Layer]) -> dict[int, Precision]:
    """If anything trains: the new precision, by index, from the head on.

    A fixed grid there fits only the weights that it was made for.
    """
    trains = any(parameter.trainable for parameter in named_parameters(layers).values())
    if not trains or (head := head_of(layers)) is None:
        return {}
    changes = {}
    for index, layer in enumerate(layers[head:], head):
        precision = without_grids(layer.precision, freed_fields(index, head))
        if precision is not layer.precision:
            changes[index] = precision
    return changes


def with_free_output(layers: Sequence[Layer]) -> list[Layer]:
    """The layers as they will be once training has begun. They share their parameters."""
    result, rectifiers = list(layers), implied_rectifiers(layers)
    for index, precision in freed_precisions(layers).items():
        result[index] = copy.copy(layers[index])
        result[index].hold_precision(precision)
        if index in rectifiers:
            note_rectifier(result[index], rectifiers[index])
    return result


def free_output(layers: Sequence[Layer]) -> None:
    rectifiers = implied_rectifiers(layers)
    for index, precision in freed_precisions(layers).items():
        if index in rectifiers:
            note_rectifier(layers[index], rectifiers[index])
        layers[index].precision = precision
