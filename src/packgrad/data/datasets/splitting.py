"""Holding samples out for validation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.data.datasets.classes import name_of
from packgrad.data.datasets.dataset import Dataset
from packgrad.support.wording import worded

USUAL_SHARE = 0.2
_PROBES, _MOST_CANDIDATES = 16, 100
#: So many different readings do not repeat in the same order by chance.
_NO_CHANCE = 8


class Split(NamedTuple):
    training: Dataset
    validation: Dataset
    #: What was held out, in words.
    source: str


def split(data: Dataset, share: float, by_class: bool) -> Split:
    """Holds out about `share` of each class, or of all: whole files, or else the last samples.

    Neighbours in a recording are alike, so a random choice would flatter the model. Windows that
    overlap a validation window go to neither side.
    """
    firsts = (label[0] if isinstance(label, tuple) else label for label in data.labels)
    groups = np.array([f"class {name_of(x)!r}" if by_class else "the data" for x in firsts])
    training, validation = np.zeros((2, len(data)), bool)
    mixed = len({*zip(data.files, groups, strict=True)}) > len({*data.files})
    if mixed:  # a file is then held out for all its classes, or for none
        validation = _whole_files(data.files, share)
        validation &= {*groups[validation]} == {*groups[~validation]}
    cut = []
    for group in (names := dict.fromkeys(groups)):
        members = np.flatnonzero(groups == group)
        if not mixed:
            validation[members] = _whole_files(data.files[members], share)
        if validation[members].any():
            training[members] = ~validation[members]
        else:
            before, last = _last_samples(data, members, share, group)
            training[before] = validation[last] = True
            cut.append(group)
    training &= ~_share_rows(data, np.flatnonzero(validation))
    if not training.any():
        raise ArgumentError(f"every window overlaps one that is held out; {_other_ways()}")
    if _are_shuffled_windows(data[training], data[validation]):
        raise ArgumentError(
            "the samples are windows that overlap and are not in order, so any held out would "
            "share readings with the rest; save them in the order of the recording, or "
            + _other_ways()
        )
    source = f"the last {share:.0%} of {'each class' if by_class else 'the data'}"
    if not cut:
        source = f"from {len({*data.files[validation]}):,} whole file(s)"
    elif len(cut) < len(names):
        source = f"from whole files, or else {source}"
    return Split(data[training], data[validation], source)


def split_arrays(
    x: NDArray[Any], labels: NDArray[Any] | None
) -> tuple[NDArray[np.int64], NDArray[np.int64], str]:
    """The rows to train on, those held out and words for them, as if `x` were one recording."""
    if len(x) < 2:
        raise ShapeError("one sample is too few to hold any out; give more, or give validation")
    rows = np.arange(len(x))
    data = Dataset(x, rows if labels is None else labels, np.full(len(x), "x"), rows, rows + 1)
    _, inverse, counts = np.unique(data.labels, return_inverse=True, return_counts=True)
    alone = counts[inverse] == 1  # The only sample of a class is needed for training.
    if alone.all():
        training, held_out, source = split(data, USUAL_SHARE, by_class=False)
        return training.starts, held_out.starts, source
    training, held_out, source = split(data[~alone], USUAL_SHARE, by_class=True)
    return np.union1d(training.starts, rows[alone]), held_out.starts, source


def _other_ways() -> str:
    return worded("give validation data of your own", "pass --validation-data or --validation 0")


def _whole_files(files: NDArray[Any], share: float) -> NDArray[np.bool_]:
    """The samples of files at even steps, or none if they are not within twice or half `share`.

    Files in a row tend to be one person's, whom training would then never see.
    """
    names = list(dict.fromkeys(files))[::-1]
    count = max(1, min(round(share * len(names)), len(names) - 1))
    chosen = {names[step * len(names) // count] for step in range(count)}
    held = np.array([file in chosen for file in files])
    enough = len(names) > 2 and share / 2 <= held.mean() <= 2 * share
    return held if enough else np.zeros_like(held)


def _last_samples(
    data: Dataset, members: NDArray[np.intp], share: float, group: str
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    kept = first = len(members) - max(1, min(round(share * len(members)), len(members) - 1))
    while kept and _overlap(data, members[kept - 1], members[first]):
        kept -= 1
    if not kept:
        raise ArgumentError(
            f"{group} has too few samples ({len(members)}) to hold some out that share no "
            f"reading with the rest; record more, or {_other_ways()}"
        )
    return members[:kept], members[first:]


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
    for pair in _with_time_last(data.x[later - 1 : later + 1]):
        for stride, common in _continuations(pair[:1], pair[1]):
            if np.ptp(common) > 0:
                return bool((later - earlier) * stride < pair.shape[2])
    return False


def _are_shuffled_windows(training: Dataset, held: Dataset) -> bool:
    """Whether many of the held-out windows that were cut elsewhere begin in a training window."""
    if held.x.ndim != 3 or (held.stops - held.starts > 1).any():
        return False

    def overlaps(others: NDArray[Any], window: NDArray[Any]) -> bool:
        found = islice(_continuations(others, window), _MOST_CANDIDATES)
        return any(len(np.unique(common)) >= _NO_CHANCE for _, common in found)

    probes = held.x[:: math.ceil(len(held) / _PROBES)]
    return any(
        sum(overlaps(others, window) for window in windows) > max(1, len(probes) / 3)
        for others, windows in zip(*map(_with_time_last, (training.x, probes)), strict=True)
    )


def _with_time_last(windows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """One of the two, since an array does not say which axis is time."""
    return windows, windows.swapaxes(1, 2)


def _continuations(
    others: NDArray[Any], window: NDArray[Any]
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each stride at which one of `others` ends as `window` begins, and what the two share."""
    first_matches = others[:, 0, 1:] == window[0, 0]
    last_matches = others[:, -1, -1:] == window[-1, :-1][::-1]
    for sample, stride in np.argwhere(first_matches & last_matches) + np.array([0, 1]):
        if np.array_equal(common := others[sample, :, stride:], window[:, :-stride]):
            yield int(stride), common
