"""Telling a table's channels from its clock, and matching them between files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import FileFormatError
from packgrad.data.datasets.labels import listing

_CLOCKS = {"time", "timestamp", "timestamps", "datetime", "date", "elapsed", "millis", "micros"}
_CLOCKS |= {"seconds", "milliseconds", "microseconds", "zeit", "zeitstempel", "uhrzeit", "datum"}
# A channel can have such a name too, so these count only on a first column that always rises.
_COUNTERS = {"t", "ts", "s", "sec", "ms", "us", "ns", "n", "i", "id", "idx", "index", "sample"}
_COUNTERS |= {"tick", "ticks", "frame", "epoch", "unnamed"}
_LABELS = {"label", "labels", "class", "category", "activity", "gesture", "anomaly", "is anomaly"}


def folded(name: str) -> str:
    return name.strip().casefold()


def _words(name: str) -> list[str]:
    """The words and numbers of a column's name, without a unit in brackets."""
    bare = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.split(r"[(\[]", name)[0])
    return re.findall(r"[^\W\d_]+|\d+", bare.casefold())


def names_a_time(name: str) -> bool:
    """True of "Time (s)" and "loggingTime", but not of "time_3", which is one of a series."""
    words = _words(name)
    return not any(word.isdigit() for word in words) and not _CLOCKS.isdisjoint(words)


def names_a_counter(name: str) -> bool:
    words = _words(name)
    return bool(words) and _COUNTERS.issuperset(words)


def names_a_label(name: str) -> bool:
    return " ".join(_words(name)) in _LABELS


def is_unnamed(name: str) -> bool:
    return not name.strip() or folded(name).startswith("unnamed:")


def rises(column: NDArray[Any], labels: NDArray[Any] | None = None) -> bool:
    """Whether each value is above the one before. A clock may start again with each label."""
    rising = np.diff(column) > 0
    if labels is not None:
        same = (labels[1:] == labels[:-1]).all(axis=tuple(range(1, labels.ndim)))
        rising = rising[same] if not rising.all() else rising
    return bool(len(rising) and rising.all())


def order_of(path: str, columns: Sequence[str], wanted: Sequence[str], source: str) -> list[int]:
    """Where each of the `wanted` columns, which `source` has, is among `columns`."""
    have, want = ([folded(name) for name in names] for names in (columns, wanted))
    if have == want:
        return list(range(len(have)))
    if sorted(have) != sorted(want) or len(set(have)) < len(have):
        raise FileFormatError(
            f"{path} has the columns {listing(columns)}, but {source} has {listing(wanted)}; "
            "rename them, leave some out with --ignore, or pass --by-position"
        )
    return [have.index(name) for name in want]
