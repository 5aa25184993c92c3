"""What the commands measure on samples."""

from __future__ import annotations

import hashlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import NonFiniteError
from packgrad.data import Dataset
from packgrad.training.model import Sequential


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


def channel_statistics(x: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The mean and std of each channel. A constant channel gets a std of 1."""
    channels = [x[:, channel] for channel in range(x.shape[1])]
    mean = np.array([values.mean(dtype=np.float64) for values in channels])
    std = np.array([values.std(dtype=np.float64) for values in channels])
    constant = std <= np.maximum(np.abs(mean) * 1e-9, np.finfo(np.float32).tiny)
    return mean, np.where(constant, 1, std)


def digest(*arrays: NDArray[Any]) -> str:
    """Changes whenever a value does."""
    summary = hashlib.sha256()
    for array in arrays:
        summary.update(np.ascontiguousarray(array).data)
    return summary.hexdigest()
