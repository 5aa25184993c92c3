"""Reading a file of recordings, whatever its format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from packgrad.data.columns import Columns, Selector, is_column, label_columns, selectors
from packgrad.data.contents import Request
from packgrad.data.contents import Table as Table
from packgrad.data.delimited.reading import read_delimited, survey
from packgrad.data.formats import reader_of
from packgrad.data.source import File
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
    request = Request(
        label_columns(label),
        selectors(ignore),
        is_column(label),
        delimiter,
        decimal,
        header,
        encoding,
        bad_rows,
        cut_ends,
    )
    file = File(checked_path(path))
    return reader_of(file, request)(file, request)


def read_columns(
    path: str, labels: Sequence[int | str], ignore: Iterable[Selector], **options: Any
) -> Columns:
    """All the columns that `read_table` would choose from. They need not include those named."""
    file = File(checked_path(path))
    request = Request(list(labels), list(ignore), **options)
    if (read := reader_of(file, request)) is read_delimited:
        return survey(file, request).columns
    table = read(file, Request([], [], **options))
    return Columns(file, table.columns, table.values.shape[1])
