"""Skipping or filling the rows in which a reader found no number."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.data.contents import Table
from packgrad.data.source import File
from packgrad.support.wording import counted, option


def how_to_mend(what: str = "rows") -> str:
    return (
        f"pass {option('bad_rows', 'fill')} to repeat the last good value, "
        f"or {option('bad_rows', 'skip')} to leave out such {what}"
    )


def sources(good: NDArray[np.bool_], starts: list[int]) -> NDArray[np.intp]:
    """For each row, the last good one of its recording, or else the first; or else itself."""
    found = np.arange(len(good))
    for rows, usable in zip(np.split(found, starts[1:]), np.split(good, starts[1:]), strict=True):
        if usable.any():
            rows[:] = np.maximum.accumulate(np.where(usable, rows, rows[usable][0]))
    return found


def filled(values: NDArray[Any], starts: list[int]) -> NDArray[Any]:
    """`[rows, columns]` with NaN only where a recording has nothing else in a column."""
    return np.stack([each[sources(np.isfinite(each), starts)] for each in values.T], axis=1)


def mended(
    file: File, table: Table, bad_rows: str, unlabelled: NDArray[np.bool_] | bool = False
) -> tuple[Table, NDArray[np.bool_]]:
    """The table without NaN, and which of its rows are left."""
    values, notes = table.values, list(table.notes)
    whole = np.isfinite(values).all(axis=1)
    if bad_rows == "fill" and not whole.all():
        values = filled(values, table.starts)
    left = np.isfinite(values).all(axis=1) & np.logical_not(unlabelled)
    if not left.any():
        raise file.error(f"none of its {counted(len(left), 'row')} is whole")
    if count := int((left & ~whole).sum()):
        notes.append(f"filled {counted(count, 'bad row')} of {len(left):,} with nearby values")
    starts = table.starts
    if count := int((~left).sum()):
        notes.append(f"skipped {counted(count, 'bad row')} of {len(left):,}")
        begins = np.r_[True, ~left[:-1]]
        begins[starts] = True
        values, starts = values[left], np.flatnonzero(begins[left]).tolist()
    return replace(table, values=values, starts=starts, notes=notes), left
