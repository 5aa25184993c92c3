"""Reading CSV and TSV files into arrays."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from packgrad.data.columns import Columns
from packgrad.data.contents import Request, Table
from packgrad.data.delimiters import find_delimiter, sample_lines, sample_rows
from packgrad.data.labels import Labels
from packgrad.data.layout import Layout, find_layout, header_line
from packgrad.data.numerals import Numerals, find_decimal, is_number
from packgrad.data.source import File, Row, Source

_BLOCK_CELLS = 2048


@dataclass(frozen=True)
class Survey:
    source: Source
    layout: Layout
    columns: Columns


def survey(file: File, request: Request) -> Survey:
    source = Source(file.path, request.encoding)
    lines = sample_lines(source)
    delimiter = request.delimiter or find_delimiter(
        source, lines, request.decimal, bool(request.labels)
    )
    expected = [name for name in (*request.labels, *request.ignored) if isinstance(name, str)]
    rows = sample_rows(source, lines, delimiter)
    layout = find_layout(source, rows, delimiter, request.header, expected)
    line = layout.header.line if layout.header else layout.first_line
    return Survey(source, layout, Columns(source, layout.names, layout.width, line))


def read_delimited(file: File, request: Request) -> Table:
    found = survey(file, request)
    source, layout = found.source, found.layout
    labelled, kept = found.columns.choose(request.labels, request.ignored, layout.blank)

    # Where commas separate the cells, nobody groups thousands with a point.
    usual = "." if layout.delimiter == "," and layout.width > 1 else ""
    cells = ((row.line, i, row.cells[i]) for row in layout.data_rows(source) for i in kept)
    mark = request.decimal or find_decimal(source, cells, usual)
    numerals = Numerals(
        mark or ".", certain=request.decimal is not None, delimited=layout.width > 1
    )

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
    single = request.single_label
    return Table(
        values=np.frombuffer(values, np.float64).reshape(-1, len(kept)),
        labels=labels[0] if single else np.stack(labels, axis=1) if labels else None,
        columns=[names[column] for column in kept] if names else None,
        label_name=names[labelled[0]] if names and single else None,
    )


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
