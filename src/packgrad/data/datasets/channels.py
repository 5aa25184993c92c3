"""Leaving out a table's columns that are no channels: times, counters and remarks."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import Shape
from packgrad.core.errors import ArgumentError, FileFormatError, PackgradError, ShapeError
from packgrad.data.columns import folded
from packgrad.data.contents import Request, Table
from packgrad.data.datasets import headers
from packgrad.data.datasets.cutting import Form, label_changes
from packgrad.data.datasets.habits import Options
from packgrad.data.datasets.notes import Notes
from packgrad.data.delimited.reading import read_delimited, survey
from packgrad.data.formats import reader_of
from packgrad.data.numerals import is_numberlike
from packgrad.data.source import File
from packgrad.support.wording import listing, option

_READING = re.compile(r"\d[.,]\d|[:=] *[+-]?\d")


def read(
    path: str, options: Options, shape: Shape, needs_labels: bool, notes: Notes
) -> tuple[Table, list[str]]:
    """The table with only its channels, and the names of the clocks that it had."""
    kept = set(map(folded, options.keep))
    clocks: dict[str, None] = {}

    def is_clock(name: str) -> bool:
        if found := headers.names_a_time(name) and folded(name) not in kept:
            clocks[name] = None
        return found

    try:
        table = options.table(path, is_clock)
    except FileFormatError:
        if not (words := _text_columns(path, options)):
            raise
        options = options._replace(ignore=[*options.ignore, *words])
        if needs_labels and not options.labels:
            _refuse_labels(path, options, words)
        table = options.table(path, is_clock)
        names = (name if isinstance(name, str) else f"column {name}" for name in words.values())
        notes.add(f"left out as text, which is no channel: {listing(names)}")
    clocks.pop(table.label_name or "", None)
    if table.values.ndim == 2 and not table.is_sound:
        table = _without_counters(path, table, shape, kept, clocks, notes)
    if clocks:
        notes.add(f"left out as time, which is no channel: {listing(clocks)}")
    return table, list(clocks)


def _text_columns(path: str, options: Options) -> dict[int, int | str]:
    """The columns of words that no option claims, each with its name or else its index."""
    file = File(path)
    request = Request(list(options.labels), list(options.ignore), **options.arguments)
    if reader_of(file, request) is not read_delimited:
        return {}
    found, kept = survey(file, request), set(map(folded, options.keep))
    names = found.columns.names or [""] * found.columns.width
    claimed = {*options.labelled(found.columns), *options.ignored(found.columns)}
    if len(claimed | found.layout.text_columns) == len(names):
        return {}
    return {
        index: names[index] or index
        for index in sorted(found.layout.text_columns - claimed)
        if not (headers.names_a_time(names[index]) or folded(names[index]) in kept)
        and not found.layout.mostly(index, is_numberlike)
        and not _holds_readings(found.layout.cells_of(index))
    }


def _holds_readings(cells: list[str]) -> bool:
    """As in `Accel: 0.88`. Labels such as `fan 0.5` come in runs."""
    changes = sum(a != b for a, b in pairwise(cells))
    return 2 * changes > len(cells) and all(map(_READING.search, cells))


def _refuse_labels(path: str, options: Options, words: dict[int, int | str]) -> None:
    """Words that change from row to row may be the classes, which the path would then replace."""
    for index, name in words.items():
        if headers.names_a_label(str(name)) or (
            not headers.names_a_remark(str(name)) and len(labels_in(path, options, index)) > 1
        ):
            raise ArgumentError(
                f"{path}: column {name!r} holds text; pass {option('label', name)} if it has the "
                f"labels, or else {option('ignore', name)}"
            )


def labels_in(path: str, options: Options, column: int) -> set[Any]:
    """The distinct labels of a column, or none unless every row has one."""
    with suppress(PackgradError):
        labels = options._replace(labels=[column]).table(path, headers.names_a_time).labels
        return set(np.asarray(labels).tolist())
    return set()


def _without_counters(
    path: str, table: Table, shape: Shape, kept: set[str], clocks: dict[str, None], notes: Notes
) -> Table:
    """A name such as `t` or `n` counts in the first column, or if the model takes fewer columns."""
    values, names = table.values, table.columns or [""] * table.values.shape[1]
    restarts, width = [*table.starts, *label_changes(table.labels)], len(names)
    sure: list[int] = []
    spare: list[int] = []
    for index, name in enumerate(names):
        counts = headers.names_a_counter(name)
        if (counts or (not index and headers.is_unnamed(name))) and folded(name) not in kept:
            steps = headers.steps(values[:, index], restarts)
            rises = len(steps) > 0 and (steps > 0).all()
            if counts and rises and not index:
                sure.append(index)
            elif rises or (counts and (steps >= 0).all()):
                spare.append(index)
    if not fits(width - len(sure), shape) and fits(width - len(sure) - len(spare), shape):
        sure += spare
    elif spare[:1] == [0] and headers.is_unnamed(names[0]) and len(values) > 10:
        notes.add(
            f"the first column always rises; if it is a time, use {option('ignore', 0)}", path
        )
    if not sure:
        return table
    clocks |= dict.fromkeys(names[index] or "the first column" for index in sure)
    left = table.columns and [name for index, name in enumerate(names) if index not in sure]
    return replace(table, values=np.delete(values, sure, axis=1), columns=left)


def fits(width: int, shape: Shape) -> bool:
    return width == math.prod(shape) or (len(shape) == 2 and width == shape[0])


def form_of(
    path: str,
    rows: NDArray[Any],
    shape: Shape,
    names: list[str] | None = None,
    clocks: Sequence[str] = (),
) -> Form:
    """How rows of this width become samples."""
    if fits(width := rows.shape[1], shape):
        return Form.ROWS if width == math.prod(shape) else Form.SIGNAL
    wanted = f"{math.prod(shape)} for a whole sample in each row"
    wanted = f"{shape[0]} for a signal, or {wanted}" if len(shape) == 2 else wanted
    hint = f"for this signal, the model's input_shape is [{width}, rows in a window]"
    surplus = f"name it with {option('label')} or {option('ignore')}"
    if fits(width - 1, shape):
        hint = f"if one is no channel, {surplus}"
    elif clocks and fits(width + 1, shape):
        hint = f"if {clocks[-1]!r} is a channel, name it with {option('keep')}"
    elif width > shape[0]:
        hint = f"if any is a time, a label or a person's number, {surplus}; else, {hint}"
    raise ShapeError(
        f"{path} has {width} columns of readings{f' ({listing(names)})' if names else ''}, "
        f"but input_shape {list(shape)} takes {wanted}; {hint}"
    )
