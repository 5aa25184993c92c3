"""Finding the first and last line of a capture that began or ended within a line."""

from __future__ import annotations

import re

from packgrad.data.delimited.delimiters import sample_rows
from packgrad.data.delimited.structure import is_comment, is_marker, shape_of
from packgrad.data.numerals import is_missing, is_number, is_numberlike
from packgrad.data.source import Row, Source
from packgrad.support.wording import shown

_DECIMALS = re.compile(r"[+-]?\d+[.,](\d+(?:[eE][+-]?\d+)?)")
# Fewer rows than this may have the same number of decimals by chance.
_LEAST_EVIDENCE = 4


def drop_cut_ends(
    source: Source, rows: list[Row], delimiter: str, headed: bool, named: bool
) -> tuple[list[Row], list[str]]:
    """The sample `rows` without cut lines, and notes. `source` then ends before a cut last line.

    `headed` says that the first line may be no data, and `named` that the lines name their values.
    """
    if len(rows) < 3:
        return rows, []
    width = shape_of(rows[1:-1])[0]
    whole = [row.cells for row in rows[1:-1] if _is_whole(row, width)]
    if not whole:
        return rows, []
    notes = []
    first = rows[0]
    if not headed and _first_is_cut(first, rows[1], whole, named):
        notes.append(_note("first", first, delimiter))
        rows = rows[1:]
    number, text, ended = source.last_line()
    for last in sample_rows(source, [text], delimiter):
        if _last_is_cut(last, ended, whole, after_cut=bool(notes)):
            notes.append(_note("last", last, delimiter))
            source.stop = number - 1
            rows = [row for row in rows if row.line < number]
    return rows, notes


def _note(which: str, row: Row, delimiter: str) -> str:
    return f"dropped the {which} line, which looks cut off: {shown(delimiter.join(row.cells))}"


def _is_whole(row: Row, width: int) -> bool:
    return len(row.cells) == width and any(map(is_number, row.cells))


def _decimals(cell: str) -> int:
    found = _DECIMALS.fullmatch(cell)
    return len(found[1]) if found else 0


def _fixed_decimals(cells: set[str], rows: int) -> int:
    """How many decimals all of a column's numbers have; 0 if they differ."""
    counts = {_decimals(cell) for cell in cells if is_number(cell)}
    return counts.pop() if len(counts) == 1 and rows >= _LEAST_EVIDENCE else 0


def _short_of_decimals(row: Row, whole: list[list[str]]) -> list[int]:
    """A cut shortens one cell. If several are short, as in `0,0,0`, they were written so."""
    return [
        column
        for column, (cell, *below) in enumerate(zip(row.cells, *whole, strict=False))
        if is_number(cell)
        and _decimals(cell.strip()) < _fixed_decimals({*map(str.strip, below)}, len(whole))
    ]


def _first_is_cut(row: Row, following: Row, whole: list[list[str]], named: bool) -> bool:
    width, cell = len(whole[0]), row.cells[0].strip()
    if is_comment(row, width) or is_marker(row, width):
        return False
    if named and re.search(r"(^|[^\W\d]) ?[:=] ?-?\d", " ".join(row.cells)):
        return True
    if not any(map(is_number, row.cells)):
        return False
    if not any(map(is_number, following.cells)):  # The board was reset, and printed its header.
        return all(is_numberlike(each) or not each for each in row.cells)
    column = {cells[0].strip() for cells in whole}
    if row.written < width:
        return is_numberlike(cell) or any(c.endswith(cell) for cells in whole for c in cells)
    if cell in column or is_missing(cell) or row.cells[1:3] == ["0", "1"]:  # as pandas' header
        return False
    if not is_number(cell):
        return any(other.endswith(cell) for other in column)
    return not _decimals(cell) and _short_of_decimals(row, whole) == [0]


def _last_is_cut(row: Row, ended: bool, whole: list[list[str]], after_cut: bool) -> bool:
    width = len(whole[0])
    if is_comment(row, width) or is_marker(row, width):
        return False
    if row.written < width or ended:
        return row.written < width
    cell = row.cells[width - 1].strip() if len(row.cells) >= width else ""
    column = {cells[-1].strip() for cells in whole}
    if any(
        is_number(usual) and not is_numberlike(now)
        for usual, now in zip(whole[-1], row.cells, strict=False)
    ):
        return True
    if not is_number(cell):
        return cell not in column and any(other.startswith(cell) for other in column | {"-"})
    # Without fixed decimals a cut does not show, but a capture that begins with one ends with one.
    fixed = _fixed_decimals(column, len(whole))
    return _short_of_decimals(row, whole) == [width - 1] if fixed else after_cut
