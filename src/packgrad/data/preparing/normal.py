"""Which samples are normal, for a model that finds anomalies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.classes import name_of
from packgrad.data.datasets.dataset import Dataset, joined
from packgrad.learning.tasks import Task
from packgrad.support.wording import listing, loss_option, option


def normal_labels(given: object, task: Task) -> list[str]:
    """The names of a label, or of a list of them."""
    if given is None:
        return []
    if task is not Task.ANOMALIES:
        raise ArgumentError(f"{option('normal')} belongs to {loss_option('reconstruction')}")
    return list(map(name_of, given if isinstance(given, list | tuple) else [given]))


def labels_in(*parts: Dataset) -> list[str]:
    return sorted({name for data in parts for names in data.labels for name in names})


def check_normal(normal: Sequence[str], present: list[str]) -> None:
    if absent := [name for name in normal if name not in present]:
        raise ArgumentError(
            f"{option('normal')} names {listing(absent)}, but the data has only the labels "
            f"{listing(present)}"
        )


def evident_normal(present: list[str], trained: Sequence[str], notes: list[str]) -> list[str]:
    """The normal ones among the labels. All of them, unless it is plain which are not."""
    rules = {
        "as in training": [name for name in present if name in trained],
        "by its name": [name for name in present if name.casefold() == "normal"],
        "as is usual": ["0"] * (present == ["0", "1"]),
    }
    for reason, normal in rules.items():
        if 0 < len(normal) < len(present):
            others = [name for name in present if name not in normal]
            notes.append(
                f"taking {listing(normal)} as normal, {reason}, and {listing(others)} as "
                f"anomalies; {option('normal')} changes that"
            )
            return normal
    return present


def anomalous(data: Dataset, normal: Sequence[str]) -> NDArray[np.bool_]:
    """A window is an anomaly if any of its rows is."""
    allowed = set(normal)
    return np.array([not allowed.issuperset(names) for names in data.labels])


def set_anomalies_aside(
    data: Dataset, held_out: Dataset | None, normal: list[str], notes: list[str]
) -> tuple[Dataset, Dataset | None, NDArray[np.float32] | None]:
    """The normal training and validation data, and the samples of all the rest."""
    parts = [data] if held_out is None else [data, held_out]
    if normal:
        check_normal(normal, labels_in(*parts))
    else:
        normal = evident_normal(labels_in(data), (), notes)
        if len(normal) > 1:
            notes.append(
                f"training on {listing(normal)} as normal; {option('normal')} picks among them"
            )
        if held_out and not set(present := labels_in(held_out)) <= set(normal):
            normal = [*normal, *evident_normal(present, normal, notes)]
    kept = [part[~anomalous(part, normal)] for part in parts]
    if not all(kept):
        which = "validation" if kept[0] else "training"
        raise ArgumentError(f"no {which} sample has only the normal labels, {listing(normal)}")
    rest = joined([part[anomalous(part, normal)] for part in parts])
    return kept[0], None if held_out is None else kept[1], rest.x if rest else None


def anomaly_marks(
    data: Dataset, normal: list[str], trained: Sequence[str], notes: list[str]
) -> NDArray[np.int64] | None:
    """Which samples are anomalies, if the labels tell."""
    present = labels_in(data)
    check_normal(normal, present)
    normal = normal or evident_normal(present, trained, notes)
    if (y := anomalous(data, normal)).any() and not y.all():
        return y.astype(int)
    notes.append(
        "the area under the ROC curve needs normal samples and anomalies; "
        f"{option('normal')} says which of the labels ({listing(present)}) are normal"
    )
    return None
