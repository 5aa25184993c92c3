"""Fitting a model's scalings to its training data."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError
from packgrad.model.graphs import before_standardization
from packgrad.model.sequential import Sequential
from packgrad.registry.layer import named_parameters
from packgrad.support.outliers import wild_readings
from packgrad.support.wording import counted, option


def scale_inputs(
    model: Sequential, x: NDArray[Any], wanted: bool | None, pretrained: bool, notes: list[str]
) -> None:
    """Unless it is `wanted`, a model with weights keeps the scaling that it learned with."""
    if wanted is False:
        model.standardize(None, None)
    elif wanted or not pretrained:
        model.standardize(*_statistics(model.features(x), _scaled_axis(model), notes, "channel"))
    elif model.standardization is None:
        notes.append(
            f"the model has weights for unscaled data; {option('standardize', True)} would scale it"
        )


def check_reconstructs(model: Sequential, refuse: bool, notes: list[str]) -> None:
    """An autoencoder must be able to give back its standardized inputs."""
    if model.standardization and _is_bounded(model):
        problem = (
            "the model's last layers bound its outputs, so it cannot give back standardized "
            "readings; end it with a layer that has weights, or pass "
            + option("standardize", False)
        )
        if refuse:
            raise ArgumentError(problem)
        notes.append(problem)


def scale_targets(
    model: Sequential, y: NDArray[Any], wanted: bool | None, pretrained: bool, notes: list[str]
) -> None:
    if wanted is False or y.ndim == 1:  # the latter are the indices of classes
        model.standardize_targets(None, None)
    elif wanted or not pretrained:
        model.standardize_targets(None, None)  # so that the last layers show their own bounds
        axis = model.output_channel_axis
        if not _is_bounded(model):
            model.standardize_targets(*_statistics(y, axis, notes, "target"))
        elif scaling := _into_bounds(y, axis, _ending(model)):
            if not pretrained:
                _start_mid_range(model)
            model.standardize_targets(*scaling)
        else:
            notes.append(
                "the targets stay unscaled, since the model's last layers bound its outputs"
            )
    elif model.target_standardization is None:
        notes.append(
            f"the model has weights for unscaled targets; {option('standardize_targets', True)} "
            "would scale them, and the model would have to learn them anew"
        )


def channel_statistics(
    x: NDArray[np.float32], notes: list[str], kind: str = "channel"
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The mean and std of each channel, without its glitches. A note calls a channel `kind`."""
    wild = wild_readings(x)
    mean, std = np.empty((2, x.shape[1]))
    glitches = []
    for channel in range(x.shape[1]):
        values, left_out = x[:, channel], x[:, channel][wild[:, channel]]
        if left_out.size:
            values = values[~wild[:, channel]]
            glitches.append(f"{left_out[0]:g} in {kind} {channel}")
        mean[channel], std[channel] = values.mean(dtype=np.float64), values.std(dtype=np.float64)
        if std[channel] <= max(abs(mean[channel]) * 1e-9, np.finfo(np.float32).tiny):
            # A constant has no scale. With this one, another flicker cannot swamp the rest.
            std[channel] = np.abs(left_out - mean[channel]).max(initial=1)
    if glitches:
        notes.append(
            f"the scaling leaves out glitches in {counted(len(glitches), kind)}, such as "
            f"{glitches[0]} (counted from 0)"
        )
    return mean, std


def _scaled_axis(model: Sequential) -> int:
    """Keras takes a signal for an image with one channel, [rows, sensors, 1]."""
    shape, axis = model.input_shape, model.channel_axis
    if before_standardization(model.layers):
        return 0
    return 1 if axis == 2 and shape[2:] == (1,) and 1 < shape[1] <= shape[0] / 2 else axis


def _statistics(x: NDArray[Any], axis: int, notes: list[str], kind: str) -> list[NDArray[Any]]:
    """The mean and std along one axis of a sample, shaped to lie along it."""
    found = channel_statistics(np.moveaxis(x, 1 + axis, 1), notes, kind)
    return [_along(values, axis, x) for values in found]


def _along(values: NDArray[Any], axis: int, x: NDArray[Any]) -> NDArray[Any]:
    return values.reshape([-1 if own == axis else 1 for own in range(x.ndim - 1)])


def _ending(model: Sequential) -> Sequential:
    """What follows the last weights."""
    parameters = [named_parameters([layer]).values() for layer in model]
    weighted = [index for index, own in enumerate(parameters) if any(not p.statistic for p in own)]
    return model[weighted[-1] + 1 if weighted else len(model) :]


def _outputs_between(ending: Sequential, limit: float) -> tuple[float, float]:
    outputs = ending.predict([np.full(ending.input_shape, value) for value in (-limit, 0, limit)])
    return float(outputs.min()), float(outputs.max())


def _is_bounded(model: Sequential) -> bool:
    """Whether its ending, such as a Sigmoid or a ReLU, rules out some values."""
    low, high = _outputs_between(_ending(model), 8)
    return low > -2 or high < 2


def _start_mid_range(model: Sequential) -> None:
    """An output that starts below a final ReLU's threshold would never learn."""
    ending, shifts = _ending(model), np.linspace(-2, 2, 9)
    outputs = [ending.predict(np.full((1, *ending.input_shape), each)).mean() for each in shifts]
    distances = np.abs(np.array(outputs) - np.mean(_outputs_between(ending, 2)))
    if (bias := model[-len(ending) - 1].parameters().get("bias")) is not None:
        bias.value = bias.value.numpy() + shifts[distances.argmin()]


def _into_bounds(y: NDArray[Any], axis: int, ending: Sequential) -> list[NDArray[Any]]:
    """A scaling that brings targets within reach of a bounded ending. Empty if they are already."""
    by_channel = np.moveaxis(y, 1 + axis, 1)
    usual = np.ma.masked_array(by_channel, wild_readings(by_channel), np.float64)
    rows = usual.swapaxes(0, 1).reshape(usual.shape[1], -1)
    least, most = rows.min(axis=1).data, rows.max(axis=1).data
    (bottom, top), (low, high) = _outputs_between(ending, 20), _outputs_between(ending, 2)
    if low == high or (bottom - 1e-6 <= least.min() and most.max() <= top + 1e-6):
        return []
    # Later targets may lie a little further out, but those that are never negative stay so.
    margin = np.where(most > least, (most - least) / 4, 1)
    least = np.where(least < 0, least - margin, np.maximum(least - margin, 0))
    std = (most + margin - least) / (high - low)
    return [_along(values, axis, y) for values in (least - low * std, std)]
