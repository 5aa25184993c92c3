"""What the commands measure on samples."""

from __future__ import annotations

import hashlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import NonFiniteError
from packgrad.data import Dataset
from packgrad.model.sequential import Sequential
from packgrad.support.outliers import wild_readings
from packgrad.support.wording import counted


def finite_outputs(model: Sequential, data: Dataset) -> NDArray[np.float32]:
    """The model's prediction for each sample. One that is not finite is an error."""
    with warnings.catch_warnings(record=True) as caught:
        outputs = model.predict(data.x)
    failed = ~np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
    if failed.any():
        first = failed.argmax()
        raise NonFiniteError(
            f"{data.files[first]}: the prediction for the sample from row {data.starts[first]} is "
            f"NaN or infinite ({failed.sum():,} of {len(data):,} are); look for readings far "
            "outside the range of the training data"
        )
    for warning in caught:
        warnings.warn(warning.message, stacklevel=2)
    return outputs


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


def digest(*arrays: NDArray[Any]) -> str:
    """Changes whenever a value does."""
    summary = hashlib.sha256()
    for array in arrays:
        summary.update(np.ascontiguousarray(array).data)
    return summary.hexdigest()
