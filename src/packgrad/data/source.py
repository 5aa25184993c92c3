"""From a file's bytes to lines of text and rows of cells."""

from __future__ import annotations

import codecs
import csv
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple

from packgrad.core.errors import ArgumentError, FileFormatError
from packgrad.support.text import encoding_of
from packgrad.support.wording import option

MAX_ROW_CHARACTERS = 4_000_000
MAX_COLUMNS = 100_000
#: What an empty row may consist of.
EMPTY = ",;\t\n "

_TAIL_LINES = 100
_UNDECODABLE = "\udcff"
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\udcff]")

# A decoder reads ahead, so its own error could not tell the line. This leaves a mark in place.
codecs.register_error("packgrad.mark", lambda error: (_UNDECODABLE, error.end))


class Row(NamedTuple):
    """One record of a file."""

    #: Where it starts, counted from 1.
    line: int
    #: Up to the last that is not empty.
    cells: list[str]
    #: How many cells the file has here, empty ones included.
    written: int


class File:
    """A regular file, which names places in errors."""

    def __init__(self, path: str) -> None:
        self.path = path
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise self.error("expected a file, but this is a folder, a pipe or a device")

    def error(
        self, problem: str, line: int | None = None, column: int | None = None
    ) -> FileFormatError:
        """An error at an index of a column, which it counts from 1, as editors do."""
        place = self.path
        if line is not None:
            place += f", line {line}"
        if column is not None:
            place += f", column {column + 1}"
        return FileFormatError(f"{place}: {problem}")


class Source(File):
    """A text file that can be read many times over."""

    def __init__(self, path: str, encoding: str | None, strict: bool = True) -> None:
        super().__init__(path)
        #: Whether a bad row is an error.
        self.strict = strict
        #: The last line to read, unless that is the file's own.
        self.stop: int | None = None
        self._edits: list[Callable[[str], str]] = []
        if encoding is None:
            with open(path, "rb") as file:
                encoding = encoding_of(file.read())
        else:
            try:
                "".encode(encoding)
            except (LookupError, TypeError, ValueError):
                raise ArgumentError(
                    f"encoding must name a text encoding, such as 'cp1250', but got {encoding!r}"
                ) from None
        self.encoding = encoding

    def edit(self, change: Callable[[str], str], sample: list[str]) -> list[str]:
        """Changes every line that is read from now on, and those of `sample`."""
        self._edits.append(change)
        return list(map(change, sample))

    def last_line(self) -> tuple[int, str, bool]:
        """The number and text of the last line with something in it, and if a break ends it."""
        with open(self.path, encoding=self.encoding, errors="packgrad.mark") as file:
            tail = deque(enumerate(file, 1), maxlen=_TAIL_LINES)
        number, line = next((each for each in reversed(tail) if each[1].strip(EMPTY)), tail[-1])
        text = line.removesuffix("\x1a")
        for change in self._edits:
            text = change(text)
        return number, text, line.endswith("\n")

    def lines(self) -> Generator[str, None, None]:
        """Every line, ended by a line feed whatever ended it in the file."""
        with open(self.path, encoding=self.encoding, errors="packgrad.mark") as file:
            number = 0
            try:
                while number != self.stop and (line := file.readline(MAX_ROW_CHARACTERS + 1)):
                    number += 1
                    if line[-1] != "\n":
                        line = line.removesuffix("\x1a") + "\n"  # DOS ends files with Ctrl-Z.
                    if len(line) > MAX_ROW_CHARACTERS + 1:
                        raise self._too_long(number)
                    if found := _NOT_TEXT.search(line):
                        if self.strict:
                            raise self._not_text(found, number)
                        line = _NOT_TEXT.sub("\ufffd", line)
                    # Files that were joined have byte-order marks in the middle too.
                    line = line.lstrip("\ufeff")
                    for change in self._edits:
                        line = change(line)
                    yield line
            except UnicodeError as error:
                raise self.error(
                    f"{error}; pass another {option('encoding')}", number + 1
                ) from None

    def rows(self, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
        """The rows in `lines`. An empty one has no cells."""
        start, length, exhausted = 1, 0, False
        gap = re.escape(delimiter)
        # csv would join "4"5 into 45.
        joined = re.compile(rf'(?:^|{gap}) ?"[+-]?[0-9][0-9.,]*"(?!{gap})[0-9.,eE]')

        def feed() -> Iterator[str]:
            nonlocal length, exhausted
            for line in lines:
                length += len(line)
                if length > MAX_ROW_CHARACTERS + 1:
                    raise self._too_long(start)
                if '"' in line and joined.search(line):
                    raise self.error("a number goes on after its closing quote; correct it", start)
                yield line
            exhausted = True

        # Not strict, which would refuse a space after a closing quote.
        reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if exhausted:
                    raise self.error("a quote is never closed; close it", start, len(cells) - 1)
                written = len(cells)
                while cells and not cells[-1].strip():
                    cells.pop()
                if written > MAX_COLUMNS and len(cells) > MAX_COLUMNS:
                    raise self.error(
                        f"a row may have {MAX_COLUMNS:,} columns, but this has {len(cells):,}",
                        start,
                    )
                yield Row(start, cells, written)
                start, length = reader.line_num + 1, 0
        except csv.Error as error:
            raise self.error(
                f"{error}; look for a quote that is never closed, or pass {option('delimiter')}",
                start,
            ) from None

    def _too_long(self, line: int) -> FileFormatError:
        return self.error(
            f"a row may have {MAX_ROW_CHARACTERS:,} characters, but this has more", line
        )

    def _not_text(self, found: re.Match[str], number: int) -> FileFormatError:
        what = "invalid bytes" if found[0] == _UNDECODABLE else f"the control code {found[0]!r}"
        return self.error(
            f"expected {self.encoding} text, but found {what} at character {found.start() + 1}; "
            f"if the file is binary, save it again as CSV; if it is other text, pass "
            f"{option('encoding')}; if a line is garbled, pass {option('bad_rows', 'skip')}",
            number,
        )
