"""Which axis of a sample holds its channels, by what a model's layers declare."""

from __future__ import annotations

from collections.abc import Sequence

from packgrad.core.checks import Shape
from packgrad.registry import Layer
from packgrad.registry.layer import named_parameters, shapes_through, walk


def declared_axis(layers: Sequence[Layer], shape: Shape) -> int | None:
    """The axis of `shape` that the first layer to tell channels from positions takes for them."""
    for index, layer in enumerate(layers):
        if any(inner.channels_on is not None for _, inner in walk([layer])):
            before = layers[:index]
            if (own := _taken_axis(layer, shapes_through(before, shape)[-1])) is None:
                return None
            return next((a for a in range(len(shape)) if axis_after(before, shape, a) == own), None)
    return None


def _taken_axis(layer: Layer, shape: Shape) -> int | None:
    if layer.channels_on is not None:
        return layer.channels_on % len(shape)
    axes = (declared_axis(branch, shape) for branch in layer.branches().values())
    return next((axis for axis in axes if axis is not None), None)


def likely_axis(layers: Sequence[Layer], shape: Shape) -> int:
    """Where no layer declares it: the first, unless the model does more than flatten a sample."""
    shapes = shapes_through(layers, shape)
    for index, layer in enumerate(layers):
        if len(shapes[index]) == 1:
            break
        # A Linear or a Permute comes first in models of either layout.
        if named_parameters([layer]) or axis_after([layer], shapes[index], 0) not in (0, None):
            return shorter_end(shape)
    return 0


def shorter_end(shape: Shape) -> int:
    return len(shape) - 1 if shape[-1] <= shape[0] else 0


def signal_axis(shape: Shape) -> int | None:
    """That of the channels, if samples are signals with more readings than channels."""
    axes = sorted((a for a, size in enumerate(shape) if size > 1), key=shape.__getitem__)
    return axes[0] if len(axes) > 1 and shape[axes[0]] < shape[axes[1]] else None


def axis_after(layers: Sequence[Layer], shape: Shape, axis: int | None) -> int | None:
    """Where a chain gives the channels that it gets on `axis`. None once they are mixed up."""
    shapes = shapes_through(layers, shape)
    for layer, before, after in zip(layers, shapes, shapes[1:], strict=False):
        if layer.channels_on is not None:
            axis = layer.channels_on % len(after)
        elif branch := next(iter(layer.branches().values()), None):
            keeps_axes = len(shapes_through(branch, before)[-1]) == len(after)
            axis = axis_after(branch, before, axis) if keeps_axes else None
        elif axis is not None:
            axis = layer.moved_axis(before, axis)
    return axis


def output_axis(layers: Sequence[Layer], shape: Shape, axis: int) -> int:
    """That of the channels of a chain's output, if its input has them on `axis`."""
    if (known := axis_after(layers, shape, axis)) is not None:
        return known
    output = shapes_through(layers, shape)[-1]
    is_last = axis > 0 if len(shape) > 1 else output[-1] < output[0]
    return len(output) - 1 if is_last else 0


def input_axes(layers: Sequence[Layer], shape: Shape, stated: int | None) -> list[int]:
    """The channel axis. If that is a guess or has one channel, a signal's own may follow it."""
    axis = declared_axis(layers, shape) if stated is None else stated
    other = signal_axis(shape) if axis is None or shape[axis] == 1 else None
    axis = likely_axis(layers, shape) if axis is None else axis
    return [axis] if other is None else [axis, other]
