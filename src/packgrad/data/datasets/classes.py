"""From the labels in files to a model's outputs. They are matched by name, never by order."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.support.wording import listing, loss_option, option

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def name_of(label: object) -> str:
    """The same text for 1, 1.0 and "1", and for an accent however a file system stores it."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def _origin() -> str:
    return (
        f"a file's class comes from its path, as {option('class_from')} says, unless "
        f"{option('label')} names a column"
    )


def classes_in(labels: Iterable[object]) -> list[Any]:
    """The distinct labels in sorted order: integers if all are, and else text."""
    names = {name_of(label) for label in labels}
    return sorted(map(int, names)) if all(map(_WHOLE.fullmatch, names)) else sorted(names)


def _are_indices(outputs: int, names: list[Any]) -> bool:
    return len(names) > 1 and isinstance(names[0], int) and names[0] >= 0 and names[-1] < outputs


def suit(outputs: int, labels: Iterable[object]) -> bool:
    """Whether a model with that many outputs can learn these labels."""
    return len(names := classes_in(labels)) == outputs or _are_indices(outputs, names)


def classes_for(outputs: int, labels: NDArray[Any], listed: list[Any] | None) -> list[Any]:
    """That many names: as `listed`, or the indices, or the labels in sorted order."""
    names = classes_in(labels)
    if listed and len(listed) == outputs and {*map(name_of, names)} <= {*map(name_of, listed)}:
        return listed
    if _are_indices(outputs, names):
        return list(range(outputs))
    if len(names) == 1:
        raise ArgumentError(
            f"the data has only the class {names[0]!r}; {_origin()}. To learn without labels, pass "
            f"{loss_option('reconstruction')}"
        )
    if len(names) != outputs:
        numeric = not any(isinstance(label, str) for label in labels)
        advice = f"; if the labels are numbers to fit, pass {loss_option('mse')}" * numeric
        raise ShapeError(
            f"the model has {outputs} outputs, but the data has {len(names)} classes "
            f"({listing(names)}); give the last layer one output for each class ({_origin()})"
            f"{advice}"
        )
    return names


def indices(labels: NDArray[Any], files: NDArray[Any], classes: list[Any]) -> NDArray[np.int64]:
    """The output that each label names."""
    outputs = {name_of(name): index for index, name in enumerate(classes)}
    found = np.array([outputs.get(name_of(label), -1) for label in labels], np.int64)
    if found.min() < 0:
        first = int(found.argmin())
        raise ArgumentError(
            f"{files[first]} has the class {name_of(labels[first])!r}, but the model knows "
            f"{listing(classes)}; {_origin()}"
        )
    return found
