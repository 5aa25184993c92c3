"""Tells a glitch from a heavy tail or a rare event: it is far beyond all else, and nearly alone."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A wild value is more than this many times as far out as any other.
_GAP = 10
_MOST_READINGS = 5
#: The largest share of a channel's values that one wild reading may be, and that several may be.
#: In a channel that is otherwise constant, several are more likely a rare category.
_SHARE_OF_ONE, _SHARE_OF_SEVERAL, _SHARE_OF_FLICKERS = 1 / 10, 1 / 100, 1 / 2000


def wild_readings(x: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the values of `[samples, channels, ...]` that are glitches of their channel."""
    windows = x.reshape(*x.shape[:2], -1)
    wild = np.zeros(windows.shape, bool)
    for channel in range(windows.shape[1]):
        wild[:, channel] = _wild_in(windows, channel)
    return wild.reshape(x.shape)


def _wild_in(windows: NDArray[Any], channel: int) -> NDArray[np.bool_]:
    values = windows[:, channel].astype(np.float64)
    distances = np.abs(values - np.median(values))
    # Where windows overlap, a reading can come once at each of their positions.
    most = min(_MOST_READINGS * values.shape[1], int(_SHARE_OF_ONE * values.size))
    farthest = np.sort(np.partition(distances, -most - 1, axis=None)[-most - 1 :])
    for bound in farthest[:-1][farthest[1:] > _GAP * farthest[:-1]]:
        beyond: NDArray[np.bool_] = distances > bound
        count = _count_readings(windows, beyond)
        rare = beyond.mean() <= (_SHARE_OF_SEVERAL if bound else _SHARE_OF_FLICKERS)
        if count == 1 or (count <= _MOST_READINGS and rare):
            return beyond
    return np.zeros(values.shape, bool)


def _count_readings(windows: NDArray[Any], marked: NDArray[np.bool_]) -> int:
    """The copies of one reading agree in all channels, and each has a position of its own."""
    samples, positions = marked.nonzero()
    distinct = np.unique(windows[samples, :, positions], axis=0)
    return max(len(distinct), int(np.bincount(positions).max()))


def ordinary_scores(scores: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    """The anomaly scores of the samples `x`, in ascending order, without those of glitches."""
    clean = ~wild_readings(x).reshape(len(x), -1).any(axis=1)
    if clean.any():
        scores = scores[scores <= _GAP * float(scores[clean].max())]
    # The rest goes by the scores alone, as on a device: see portable/parts/threshold.h.
    ordered = np.sort(scores)
    lower, upper = ordered[:-1].astype(np.float64), ordered[1:]
    above = np.arange(len(lower), 0, -1, dtype=np.float64)
    gaps = (
        (lower > 0) & (2 * above < len(ordered)) & (upper > lower * _GAP * above * (above + 1) / 2)
    )
    return ordered[: gaps.argmax() + 1] if gaps.any() else ordered
