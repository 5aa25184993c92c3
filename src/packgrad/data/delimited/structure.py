"""Telling title, header, comments and data apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile

from packgrad.data.columns import folded
from packgrad.data.delimited.delimiters import DECLARATION
from packgrad.data.delimited.dividers import Gaps
from packgrad.data.numerals import is_missing, is_number, is_numberlike, is_time
from packgrad.data.source import Row, Source
from packgrad.support.wording import option, shown, worded

_LABEL_NAMES = {"label", "labels", "class", "target", "category", "activity", "gesture"}
_MARKS = ("-", "=", "*", "_")
_MARK = re.compile(r"[-=*_]+")
_RULE = re.compile(r"[-=*_]{3,}( .* [-=*_]{3,})?")
_UNIT = re.compile(
    r"[-\u2013\u2014]*|[(\[].*[)\]]|.*[/°%²^µμ].*|[^\W\d]{1,4}"
    r"|(?i:(milli|micro|nano)?(sec|deg|rad|volt|amp|gauss|tesla|met|count|celsius|no_unit)\w*)"
)


def header_line(line: int) -> str:
    """How the user says that the header is on this line."""
    return worded(f"header={line}", f"--header-line {line}")


@dataclass(frozen=True)
class Structure:
    """Where a table lies in its file."""

    delimiter: str
    header: Row | None
    #: The row under the header that gives the units.
    units: Row | None
    #: The first rows of data.
    sample: list[Row]
    width: int
    #: Columns with neither a name nor values, as beside a table in a spreadsheet.
    blank: list[int]

    @property
    def first_line(self) -> int:
        return self.sample[0].line

    def cells_of(self, column: int) -> list[str]:
        """Those in the sample that are not empty."""
        return [cell for row in self.sample for cell in _pick(row, [column]) if cell]

    def mostly(self, column: int, test: Callable[[str], bool]) -> bool:
        cells = self.cells_of(column)
        return 2 * sum(map(test, cells)) > len(cells)

    @cached_property
    def text_columns(self) -> set[int]:
        def is_text(cell: str) -> bool:
            return not is_number(cell) and not is_missing(cell)

        return {column for column in range(self.width) if self.mostly(column, is_text)}

    @property
    def names(self) -> list[str] | None:
        if self.header is None:
            return None
        names = [cell.strip() for cell in self.header.cells]
        names[0] = names[0].removeprefix("# ").strip()  # as numpy.savetxt writes a header
        return names

    def data_rows(self, source: Source, gaps: Gaps | None = None) -> Iterator[Row]:
        """The rows of data, each `width` cells long. A malformed one, if allowed, is all empty."""
        gaps, count, first_line, width = gaps or Gaps(), 0, self.first_line, self.width
        # Loggers repeat the header when they restart. One of numbers alone could be data too.
        tops = [row.cells for row in (self.header, self.units) if row]
        tops = [cells for cells in tops if not all(is_number(cell) or not cell for cell in cells)]
        for row in source.rows(source.lines(), self.delimiter):
            line, cells, _ = row
            if line < first_line:
                continue
            if not cells:
                gaps.empty.append(count)
            elif cells in tops or (cells[0].endswith(_MARKS) and is_marker(row, width)):
                gaps.marked.append(count)
            elif not (cells[0].startswith(("#", "//")) and is_comment(row, width)):
                count += 1
                yield row if len(cells) == width and not self.blank else self._fitted(source, row)

    def _fitted(self, source: Source, row: Row) -> Row:
        line, cells, written = row
        if len(cells) <= self.width <= written:
            cells.extend([""] * (self.width - len(cells)))
            for column in self.blank:
                if cells[column].strip():
                    problem = f"{shown(cells[column])} is in a column that is empty further up"
                    raise source.error(f"{problem}; move or remove it", line, column)
            return row
        count = len(cells)
        # If most rows are like this one, skipping them would lose the file.
        usual = 2 * sum(len(other.cells) == count for other in self.sample) > len(self.sample)
        if not source.strict and not usual:
            return Row(line, [""] * self.width, self.width)
        advice = f"correct the row, or pass {option('bad_rows', 'skip')}"
        if usual:
            advice = f"give each column one name, or pass {option('delimiter')}"
        elif not any(map(is_number, cells)):
            advice = f"start the line with # if it is a remark, or {advice}"
        origin = f", as in the header on line {self.header.line}" if self.header else ""
        raise source.error(
            f"expected {self.width} cells{origin}, but the row has {count}; {advice}",
            line,
            min(count, self.width),
        )


def find_structure(
    source: Source, rows: list[Row], delimiter: str, header: bool | int | None, names: list[str]
) -> Structure:
    """Judges the file's first `rows`. `names` are column names that the caller expects."""
    if rows and DECLARATION.fullmatch(delimiter.join(rows[0].cells)):
        rows = rows[1:]
    if not isinstance(header, bool | None):
        rows = [row for row in rows if row.line >= header]
        if not rows or rows[0].line != header:
            raise source.error(
                f"{header_line(header)} must be a line with names, near the top", header
            )
        return _structure(source, delimiter, rows[0], rows[1:], 0)

    width, numeric = shape_of(rows)
    rows = [row for row in rows if not is_marker(row, width)]
    start = next((i for i, row in enumerate(rows) if _is_data(row, width, numeric)), len(rows))
    # A row that shares a text with the data below, such as a label, is data itself.
    texts = {
        (column, cell)
        for row in rows[start + 1 :]
        if _is_data(row, width, numeric) and row.cells != rows[start].cells
        for column, cell in enumerate(row.cells)
        if cell.strip() and not is_numberlike(cell)
    }
    top = list(
        takewhile(
            lambda row: len(row.cells) != width or texts.isdisjoint(enumerate(row.cells)),
            rows[: start + 1],
        )
    )
    at = None
    if header is not False:
        at = _named_header(top, width, names)
        if at is None:
            at = _worded_header(top[:start], width, numeric)
        if at and _is_under_wider_header(rows[at - 1], rows[at], rows[at + 1 :]):
            at -= 1
    if at is not None:
        # Above a header, one word makes a title. A row without any is data that would be lost.
        for row in rows[:at]:
            if len(row.cells) > 1 and all(is_number(cell) or not cell for cell in row.cells):
                raise source.error(
                    "found numbers above the header; "
                    f"pass {header_line(rows[at].line)} to skip them",
                    row.line,
                    0,
                )
        return _structure(source, delimiter, rows[at], rows[at + 1 :], width)

    at = next((i for i, row in enumerate(rows) if not _is_title(row, width)), len(rows))
    rows = rows[at:]
    if header and rows:
        return _structure(source, delimiter, rows[0], rows[1:], width)
    if header is None and len(rows) > 1 and _may_be_header(rows, width, numeric):
        raise source.error(
            "this row may be a header or data; "
            f"pass {option('header', True)} or {option('header', False)}",
            rows[0].line,
            0,
        )
    return _structure(source, delimiter, None, rows, width)


def _structure(
    source: Source, delimiter: str, header: Row | None, data: list[Row], width: int
) -> Structure:
    if header:
        width = len(header.cells)
    data = [row for row in data if not is_marker(row, width) and not is_comment(row, width)]
    units = data.pop(0) if header and len(data) > 1 and _are_units(data[0], data[1:]) else None
    if not data:
        # The sample stops short of a row that cannot be read, which is then the real fault.
        for _ in source.rows(source.lines(), delimiter):
            pass
        raise source.error(
            f"expected rows of numbers, but found none; if the file is binary or not "
            f"{source.encoding} text, save it as CSV or pass {option('encoding')}",
            header and header.line,
        )
    rows = [header, *data] if header else data
    filled = {i for row in rows for i, cell in enumerate(row.cells) if cell.strip()}
    blank = [column for column in range(width) if column not in filled]
    return Structure(delimiter, header, units, data, width, blank)


def _are_units(row: Row, below: list[Row]) -> bool:
    cells = _pick(row, shape_of(below)[1])
    if any(map(is_number, row.cells)) or not all(map(_UNIT.fullmatch, cells)):
        return False
    if any(cell and not is_missing(cell) for cell in cells):
        return True
    # Dashes stand for no unit, but beside a time or one of the labels for missing readings.
    texts = {cell for cell in row.cells if cell.strip(" -")}
    is_data = any(map(is_time, texts)) or any(texts.intersection(each.cells) for each in below)
    return any("-" in cell for cell in cells) and not is_data


def _is_under_wider_header(above: Row, row: Row, below: list[Row]) -> bool:
    """Units may fit the data better than their header does, if its last columns are empty."""
    cells = [cell for cell in row.cells if cell]
    return (
        bool(below)
        and len(row.cells) < len(above.cells) <= below[0].written
        and all(cell and not is_numberlike(cell) for cell in above.cells)
        and _are_units(row, below)
        and (len(set(cells)) < len(cells) or not "".join(cells).isalpha())
    )


def is_marker(row: Row, width: int) -> bool:
    """Whether this is a line such as `-,-,-` or `=====`. A counter may follow the columns."""
    cells = [cell.strip() for cell in row.cells[:width]]
    return all(map(_MARK.fullmatch, cells)) or (len(cells) == 1 and bool(_RULE.fullmatch(cells[0])))


def shape_of(rows: list[Row]) -> tuple[int, list[int]]:
    """The usual length of a row of data, and the columns that usually hold numbers."""
    data = [row.cells for row in rows if any(map(is_number, row.cells))]
    data = data or [row.cells for row in rows]
    lengths = Counter(map(len, data))
    width = max(lengths, key=lambda length: (lengths[length], length), default=0)
    usual = [cells for cells in data if len(cells) == width]
    numeric = [
        column
        for column in range(width)
        if 2 * sum(is_number(cells[column]) for cells in usual) >= len(usual)
    ]
    return width, numeric or list(range(width))


def _pick(row: Row, columns: list[int]) -> list[str]:
    return [row.cells[column].strip() for column in columns if column < len(row.cells)]


def _is_data(row: Row, width: int, numeric: list[int]) -> bool:
    numbers = sum(map(is_number, _pick(row, numeric)))
    return 2 * numbers > len(numeric) and len(row.cells) >= width and not is_comment(row, width)


def is_comment(row: Row, width: int) -> bool:
    """A row that starts with # is still data if it has the cells for it: #1 may be a label."""
    first, *rest = row.cells
    if not first.startswith(("#", "//")) or any("\n" in cell for cell in row.cells):
        return False
    if len(row.cells) != width:
        return True
    return not is_missing(first) and not any(map(is_number, rest))


def _is_title(row: Row, width: int) -> bool:
    """Whether a row that no header follows is surely not data."""
    cells = [cell for cell in row.cells if cell.strip()]
    if is_comment(row, width):
        return True
    return len(cells) == 1 and len(row.cells) < width and not is_numberlike(cells[0])


def _named_header(rows: list[Row], width: int, names: list[str]) -> int | None:
    wanted = {folded(name) for name in names if not is_numberlike(name)}
    for index, row in enumerate(rows):
        if len(row.cells) == width and wanted & set(map(folded, row.cells)):
            return index
    return None


def _worded_header(rows: list[Row], width: int, numeric: list[int]) -> int | None:
    """The first row with names over the numbers. A second one is then reported as bad data."""

    def has_names(row: Row) -> bool:
        cells = _pick(row, numeric)
        names = [cell for cell in cells if cell and not is_numberlike(cell)]
        return bool(names) and not any(map(is_number, cells))

    worded = [index for index, row in enumerate(rows) if has_names(row)]
    plain = [index for index in worded if not is_comment(rows[index], width)]
    fitting = [index for index in plain if len(rows[index].cells) == width]
    # A comment may be the header, if the data come right after it.
    if worded and worded[-1] == len(rows) - 1 and len(rows[-1].cells) == width:
        fitting.append(worded[-1])
    # A header of the wrong length is still the header, so that the mismatch gets reported.
    misfits = [index for index in plain if not _is_title(rows[index], width)]
    return next(iter(fitting + misfits[::-1]), None)


def _may_be_header(rows: list[Row], width: int, numeric: list[int]) -> bool:
    """Whether a first row with numbers in it stands out from the rest as a header would."""
    first, rest = rows[0], [row for row in rows[1:] if len(row.cells) == width]
    if len(first.cells) != width or not rest:
        return False
    for column, cell in enumerate(first.cells):
        if cell.strip() and not is_numberlike(cell):
            below = [row.cells[column] for row in rest]
            if all(map(is_number, below)) or (folded(cell) in _LABEL_NAMES and cell not in below):
                return True
    cells = _pick(first, numeric)
    if not all(re.fullmatch("[0-9]{1,9}", cell) for cell in cells):
        return False
    numbers = list(map(int, cells))
    below = [cell for row in rest for cell in _pick(row, numeric)]
    fractions = 2 * sum("." in cell or "," in cell for cell in below) > len(below)
    if numbers == list(range(len(numbers))):  # as pandas names columns
        return len(numbers) > 3 or (fractions and len(numbers) > 1)
    return fractions and len(numbers) > 2 and all(a < b for a, b in pairwise(numbers))
