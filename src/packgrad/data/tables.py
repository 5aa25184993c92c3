"""Reading a file of recordings, whatever its format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from packgrad.data.columns import Selector, is_column, label_columns, selectors
from packgrad.data.contents import Request
from packgrad.data.contents import Table as Table
from packgrad.data.formats import open_table
from packgrad.support.files import checked_path


def read_table(
    path: str | os.PathLike[str],
    label: int | str | Sequence[int | str] | None = None,
    *,
    ignore: Selector | Iterable[Selector] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | int | None = None,
    encoding: str | None = None,
    bad_rows: str = "error",
    cut_ends: bool = False,
) -> Table:
    """Reads delimited text, a serial log, Edge Impulse JSON, a UEA .ts file, WAV or FLAC.

    `label` is a column's index, its name in any letter case, or a list of these. `ignore` leaves
    out columns: an index, a name, a predicate on the name, or a list of these. `header` is True,
    False, or the header's line, from 1; it and the other options of text are found from the file
    unless given. A bad or ambiguous file raises `FileFormatError`, unless `bad_rows` is "skip" or
    "fill", or `cut_ends` allows dropping a first and a last line that are cut off.
    """
    labels, ignored = label_columns(label), selectors(ignore)
    request = Request(labels, ignored, delimiter, decimal, header, encoding, bad_rows, cut_ends)
    opened = open_table(checked_path(path), request)
    table = opened.read(opened.columns.labelled(labels), opened.columns.ignored(ignored))
    if len(labels) == 1 and not is_column(label):
        return replace(table, labels=np.asarray(table.labels)[:, None], label_name=None)
    return table
