"""Collecting a column of labels, and choosing a type that loses nothing of them."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.data.mending import sources
from packgrad.data.numerals import Numerals, is_missing, is_number
from packgrad.data.source import Row, Source
from packgrad.support.wording import option, shown

# NumPy gives every label the room of the longest.
MAX_LABEL_CHARACTERS = 256

_INTEGER = re.compile(r"[+-]?[0-9]+")
_ZERO_PADDED = re.compile(r"[+-]?0[0-9]+")


def _fits(text: str) -> bool:
    return 0 < len(text) <= MAX_LABEL_CHARACTERS


def _advice() -> str:
    return f"correct it, or pass {option('bad_rows', 'skip')}"


class Labels:
    """Keeps each distinct label once, and a code for every row."""

    def __init__(self, source: Source, column: int) -> None:
        self._source = source
        self._column = column
        self._code_of: dict[str, int] = {}
        self._first_lines = array("q")
        self._codes = array("q")

    def add(self, row: Row) -> None:
        text = row.cells[self._column].strip()
        code = self._code_of.get(text)
        if code is None:
            if self._source.strict and not _fits(text):
                raise self._source.error(
                    f"expected a label of 1 to {MAX_LABEL_CHARACTERS} characters, but got "
                    f"{shown(text) if text else 'an empty cell'}; {_advice()}",
                    row.line,
                    self._column,
                )
            code = self._code_of[text] = len(self._code_of)
            self._first_lines.append(row.line)
        self._codes.append(code)

    def mend(self, malformed: NDArray[np.bool_], starts: list[int]) -> NDArray[np.bool_]:
        """Which rows lack a label. Those that are `malformed` first get that of a row nearby."""
        texts, codes = self._code_of, np.frombuffer(self._codes, np.int64)
        numeric = all(is_number(text) or is_missing(text) for text in filter(_fits, texts))
        numeric &= any(map(is_number, texts))
        bad = np.array([not _fits(text) or (numeric and is_missing(text)) for text in texts])
        codes[:] = codes[sources(~(malformed & bad[codes]), starts)]
        return bad[codes]

    def keep(self, rows: NDArray[np.bool_]) -> None:
        """Forgets the other rows, whose labels then have no say in the type."""
        used, codes = np.unique(np.frombuffer(self._codes, np.int64)[rows], return_inverse=True)
        texts = list(self._code_of)
        self._code_of = {texts[old]: new for new, old in enumerate(used)}
        self._first_lines = array("q", [self._first_lines[old] for old in used])
        self._codes = array("q", codes.astype(np.int64).tobytes())

    def numbers(self) -> Iterator[tuple[int, int, str]]:
        """The line, column and text of each distinct label, unless the labels are text."""
        texts = self._code_of
        if (
            all(is_number(text) or is_missing(text) for text in texts)
            and any(map(is_number, texts))
            and not any(map(_ZERO_PADDED.fullmatch, texts))
        ):
            for line, text in zip(self._first_lines, texts, strict=True):
                yield line, self._column, text

    def finish(self, numerals: Numerals) -> NDArray[Any]:
        """One label per row."""
        return self._distinct(numerals)[np.frombuffer(self._codes, np.int64)]

    def _distinct(self, numerals: Numerals) -> NDArray[Any]:
        texts = list(self._code_of)
        values = []
        for line, column, text in self.numbers():
            try:
                values.append(numerals.read(text))
            except ValueError as error:
                missing = f"expected a label, but got {shown(text)}; {_advice()}"
                problem = missing if is_missing(text) else str(error)
                raise self._source.error(problem, line, column) from None
        if not values:
            return np.array(texts)
        signed = (text.replace("\u2212", "-") for text in texts)
        integers = [int(text) for text in signed if _INTEGER.fullmatch(text)]
        largest = max(map(abs, integers), default=0)
        if len(integers) == len(texts) and largest < 2**63:
            return np.array(integers, np.int64)
        return np.array(values if largest <= 2**53 else texts)
