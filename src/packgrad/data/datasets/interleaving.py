"""The order of the readings in a row that holds a whole sample."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import Shape
from packgrad.data.datasets.cutting import Content, Form
from packgrad.data.datasets.dataset import Conventions
from packgrad.data.datasets.notes import Notes
from packgrad.support.wording import listing, option

_ORDERS = ("one channel after the other (x, x, ..., y, y, ...)", "interleaved (x, y, x, y, ...)")


def arranged(
    content: Content,
    shape: Shape,
    given: bool | None,
    settled: bool | None,
    known: Conventions,
    notes: Notes,
) -> Content:
    """Rows of whole samples, in the order of the model's input."""
    if content.form is not Form.ROWS or shape[0] in (1, content.values.shape[1]):
        return content
    names, chosen = content.names or known.channels or [], settled if given is None else given
    order = _header_order(shape, names) if names and chosen is None else None
    if order is None:
        known.interleaved = taken = bool(known.interleaved if chosen is None else chosen)
        order = _plain_order(shape, taken)
        if given is None:
            notes.add(
                f"taking each row as {_ORDERS[taken]}; if it is {_ORDERS[not taken]}, pass "
                f"{option('interleaved', not taken)}"
            )
    else:
        known.interleaved = None if known.channels else known.interleaved
        if (order != _plain_order(shape, False)).any():
            notes.add(f"by the header, a sample begins with {listing(names[i] for i in order)}")
    return content._replace(values=content.values[:, order])


def _plain_order(shape: Shape, interleaved: bool) -> NDArray[np.intp]:
    """The column of each of a sample's values. Interleaved rows have the first axis last."""
    columns = np.arange(math.prod(shape))
    return columns.reshape(-1, shape[0]).T.ravel() if interleaved else columns


def _header_order(shape: Shape, names: Sequence[str]) -> NDArray[np.intp] | None:
    """The same by names such as `ax_0`, `0_ax` or `ch1[0]`, or None if they do not tell."""
    sizes = shape[0], math.prod(shape[1:])
    grids = [grid for number in (0, -1) if (grid := _grid(names, number)) is not None]
    # The second is for a model that has its channels last.
    for candidates in (grids, [grid.T for grid in grids]):
        if orders := {tuple(grid.ravel()) for grid in candidates if grid.shape == sizes}:
            return np.array(orders.pop()) if len(orders) == 1 else None
    return None


def _grid(names: Sequence[str], number: int) -> NDArray[np.intp] | None:
    """The columns as [channels, time], if that number in each name is the time."""
    channels: dict[str, list[tuple[int, int]]] = {}
    for column, name in enumerate(names):
        words = re.findall(r"\d{1,9}|[^\W\d_]+", name.casefold())
        places = [i for i, word in enumerate(words) if word.isdecimal()]
        time = int(words.pop(places[number])) if places else 0
        channels.setdefault(" ".join(words), []).append((time, column))
    if len(set(map(len, channels.values()))) > 1:
        return None
    # Times that only fall count back from the present, as in `ax_t-2, ax_t-1`.
    series = [s if s == sorted(s, reverse=True) else sorted(s) for s in channels.values()]
    return np.array([[column for _, column in steps] for steps in series])
