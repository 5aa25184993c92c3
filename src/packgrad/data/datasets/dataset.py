"""Samples that know where they came from, and splitting them."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError, NonFiniteError, ShapeError
from packgrad.data.datasets.labels import name_of
from packgrad.training.model import Sequential


@dataclass(frozen=True)
class Dataset:
    """Arrays with one entry for each sample."""

    x: NDArray[np.float32]
    #: Labels as the files have them, rows of targets, or a tuple of the labels in each sample.
    y: NDArray[Any]
    files: NDArray[np.object_]
    #: The sample is the rows from `starts` up to `stops` of its file's data, counted from 0.
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, chosen: NDArray[np.bool_]) -> Dataset:
        return Dataset(*(getattr(self, field.name)[chosen] for field in fields(self)))


def joined(parts: Sequence[Dataset]) -> Dataset:
    for part in parts:
        if part.y.shape[1:] != parts[0].y.shape[1:]:
            raise ShapeError(f"{parts[0].files[0]} and {part.files[0]} have targets of two shapes")
    if len(parts) == 1:
        return parts[0]
    columns = ([getattr(part, field.name) for part in parts] for field in fields(Dataset))
    return Dataset(*map(np.concatenate, columns))


def split(data: Dataset, share: float, by_class: bool) -> tuple[Dataset, Dataset]:
    """Training and validation data. The latter is the last `share` of each class, or of all.

    Neighbours in a recording are alike, so a random choice would flatter the model. Windows that
    overlap a validation window go to neither side.
    """
    groups: dict[str, list[int]] = {}
    for index, label in enumerate(data.y):
        first = label[0] if isinstance(label, tuple) else label
        groups.setdefault(f"class {name_of(first)!r}" if by_class else "the data", []).append(index)
    training, validation = np.zeros((2, len(data)), bool)
    for group, members in groups.items():
        kept = len(members) - max(1, min(round(share * len(members)), len(members) - 1))
        validation[members[kept:]] = True
        first_held = members[kept]
        while kept and _overlap(data, members[kept - 1], first_held):
            kept -= 1
        if not kept:
            raise ArgumentError(
                f"{group} has too few samples ({len(members)}) to hold some out that share no "
                "reading with the rest; record more, or pass --validation-data or --validation 0"
            )
        training[members[:kept]] = True
    training &= ~_share_rows(data, np.flatnonzero(validation))
    if not training.any():
        raise ArgumentError("every window overlaps one that is held out; pass --validation-data")
    return data[training], data[validation]


def _share_rows(data: Dataset, held: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which samples overlap one of `held`. Windows that span labels can, across classes."""
    following = np.searchsorted(held, np.arange(len(data)))
    near = held[np.clip([following - 1, following], 0, len(held) - 1)]
    overlaps = (data.starts < data.stops[near]) & (data.starts[near] < data.stops)
    return np.asarray((overlaps & (data.files == data.files[near])).any(axis=0))


def _overlap(data: Dataset, earlier: int, later: int) -> bool:
    if data.files[earlier] != data.files[later]:
        return False
    if data.stops[earlier] - data.starts[earlier] > 1 or data.x.ndim != 3:
        return bool(data.stops[earlier] > data.starts[later])
    # These windows were cut elsewhere, so only their values can tell the stride.
    first, second, size = data.x[later - 1], data.x[later], data.x.shape[2]
    for stride in range(1, size):
        common = first[:, stride:]
        if np.array_equal(common, second[:, :-stride]) and np.ptp(common) > 0:
            return bool((later - earlier) * stride < size)
    return False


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
