"""Reading CSV and TSV files into arrays."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import whole_number
from packgrad.core.errors import ArgumentError
from packgrad.data.columns import Columns, Selector, is_column, label_columns, selectors
from packgrad.data.delimiters import find_delimiter, sample_lines, sample_rows
from packgrad.data.labels import Labels
from packgrad.data.layout import Layout, find_layout, header_line
from packgrad.data.numerals import Numerals, find_decimal, is_number
from packgrad.data.source import Row, Source
from packgrad.support.files import checked_path
from packgrad.support.wording import option

_BLOCK_CELLS = 2048


@dataclass(frozen=True, eq=False)
class Table:
    """The contents of a CSV or TSV file."""

    #: `[rows, columns]`, without the label and the ignored columns.
    values: NDArray[np.float64]
    #: Integers, floats or text, one per row, or `[rows, labels]` for a list; None without a label.
    labels: NDArray[Any] | None
    #: The names of the columns in `values`; None without a header.
    columns: list[str] | None
    #: The label column's name as the file spells it; None without a header or a single label.
    label_name: str | None


def read_table(
    path: str | os.PathLike[str],
    label: int | str | Sequence[int | str] | None = None,
    *,
    ignore: Selector | Iterable[Selector] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | int | None = None,
    encoding: str | None = None,
) -> Table:
    """Reads a table of numbers. A bad or ambiguous file raises `FileFormatError`.

    `label` is a column's index, its name in any letter case, or a list of these. `ignore` leaves
    out columns: an index, a name, a predicate on the name, or a list of these. The other options
    are found from the file unless given. `header` is True, False, or the header's line, from 1.
    """
    wanted, ignored = label_columns(label), selectors(ignore)
    source, layout = _survey(path, wanted, ignored, delimiter, decimal, header, encoding)
    labelled, kept = _choose_columns(source, layout, wanted, ignored)

    # Where commas separate the cells, nobody groups thousands with a point.
    usual = "." if layout.delimiter == "," and layout.width > 1 else ""
    cells = ((row.line, i, row.cells[i]) for row in layout.data_rows(source) for i in kept)
    mark = decimal or find_decimal(source, cells, usual)
    numerals = Numerals(mark or ".", certain=decimal is not None, delimited=layout.width > 1)

    collectors = [Labels(source, column) for column in labelled]
    values = array("d")
    for block in _blocks(layout.data_rows(source), max(1, _BLOCK_CELLS // layout.width)):
        values.frombytes(_read_block(source, layout, block, kept, numerals).tobytes())
        for collector in collectors:
            for row in block:
                collector.add(row)
    if not values:
        raise source.error("expected rows of numbers, but found none", layout.first_line)
    if collectors and mark is None:
        mark = find_decimal(source, chain(*(each.numbers() for each in collectors)), usual)
        numerals = Numerals(mark or ".", certain=False, delimited=True)

    names, labels = layout.names, [collector.finish(numerals) for collector in collectors]
    single = is_column(label)
    return Table(
        values=np.frombuffer(values, np.float64).reshape(-1, len(kept)),
        labels=labels[0] if single else np.stack(labels, axis=1) if labels else None,
        columns=[names[column] for column in kept] if names else None,
        label_name=names[labelled[0]] if names and single else None,
    )


def read_columns(
    path: str, labels: Sequence[int | str], ignore: Iterable[Selector], **dialect: Any
) -> Columns:
    """All the columns that `read_table` would choose from. They need not include those named."""
    source, layout = _survey(path, labels, ignore, **dialect)
    line = layout.header.line if layout.header else layout.first_line
    return Columns(source, layout.names, layout.width, line)


def _survey(
    path: str | os.PathLike[str],
    labels: Sequence[int | str],
    ignored: Iterable[Selector],
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | int | None = None,
    encoding: str | None = None,
) -> tuple[Source, Layout]:
    path = checked_path(path)
    _check_options(delimiter, decimal, header)
    source = Source(path, encoding)
    lines = sample_lines(source)
    delimiter = delimiter or find_delimiter(source, lines, decimal, bool(labels))
    expected = [name for name in (*labels, *ignored) if isinstance(name, str)]
    rows = sample_rows(source, lines, delimiter)
    return source, find_layout(source, rows, delimiter, header, expected)


def _check_options(delimiter: object, decimal: object, header: object) -> None:
    if delimiter is not None and (
        not isinstance(delimiter, str)
        or len(delimiter) != 1
        or delimiter.isalnum()
        or delimiter in '"\r\n\0.+-'
    ):
        raise ArgumentError(f"delimiter must be one character, such as ';', but got {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise ArgumentError(f"decimal must be '.' or ',', but got {decimal!r}")
    if not isinstance(header, bool | None):
        whole_number("header, unless True or False, is a line number and", header)


def _choose_columns(
    source: Source, layout: Layout, labels: list[int | str], ignored: list[Selector]
) -> tuple[list[int], list[int]]:
    """The columns of the labels, and those of the values."""
    line = layout.header.line if layout.header else layout.first_line
    columns = Columns(source, layout.names, layout.width, line)
    labelled = [columns.one_of("label", label) for label in labels]
    if len(set(labelled)) < len(labelled):
        raise source.error(f"{option('label')} names one column twice", line)
    left_out = {*labelled, *layout.blank}
    for selector in ignored:
        left_out.update(columns.all_of("ignore", selector))
    kept = [column for column in range(layout.width) if column not in left_out]
    if not kept:
        raise source.error(
            f"{option('label')} and {option('ignore')} leave no column of values; "
            f"check {option('delimiter')}",
            line,
        )
    return labelled, kept


def _blocks(rows: Iterator[Row], size: int) -> Iterator[list[Row]]:
    while block := list(islice(rows, size)):
        yield block


def _read_block(
    source: Source, layout: Layout, block: list[Row], kept: list[int], numerals: Numerals
) -> NDArray[np.float64]:
    plain = numerals.read_plain([row.cells[column] for row in block for column in kept])
    if plain is not None:
        return plain
    values = []
    for line, cells, _ in block:
        for column in kept:
            try:
                values.append(numerals.read(cells[column]))
            except ValueError as error:
                problem = str(error)
                if line == layout.first_line and not any(is_number(cells[i]) for i in kept):
                    problem += f"; if this line names the columns, pass {header_line(line)}"
                raise source.error(problem, line, column) from None
    return np.array(values)
