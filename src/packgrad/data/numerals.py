"""How numbers are spelled: decimal marks, thousands separators, and what only looks like one."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from packgrad.data.source import Source
from packgrad.support.wording import option, shown

_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = "'\u2019\u00a0\u202f\u2009 "
_SPELLING = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?P<group>[{other}{_GROUPING}])[0-9]{{3}}"
        rf"(?:(?P=group)[0-9]{{3}})*)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
# On these characters alone, float() accepts no more than a table should: no nan, inf or 1_000.
_PLAIN = {mark: re.compile(rf"[0-9eE+\- \t{mark}]*") for mark in _OTHER_MARK}
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MISSING = re.compile(
    r"(?i:[+-]?(nan|inf|infinity)|n/a|null|none)|NA|[-?]+|#[A-Z/0]{3,}[!?]?|#{3,}"
)
_MISTYPED = re.compile(r"[^\w#]{0,3}\d[\W\d_]*([^\W\d][\W\d_]*)?|\w?[+-]?\d*[.,]\d+|\d{4}-\d\d-.*")
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|\w{3})[-/. ](\d\d){1,2}|\w{3} \d\d?,? \d{4}"
_CLOCK = r"\d\d?(:\d\d){1,2}([.,:]\d+)?( ?[AaPp][Mm])?( ?[A-Z]{1,4})?( ?[+-]\d\d:?\d\d)?"
_TIME = re.compile(rf"\[?(({_DATE})((T|_|,? ){_CLOCK})?|{_CLOCK})\]?")


def _tidy(cell: str) -> str:
    return cell.strip().replace("\u2212", "-")


def is_number(cell: str) -> bool:
    """Whether this is a number with either decimal mark."""
    text = _tidy(cell)
    return any(spelling.fullmatch(text) for spelling in _SPELLING.values())


def is_missing(cell: str) -> bool:
    """Whether this is what programs write in place of a number."""
    return bool(_MISSING.fullmatch(cell.strip()))


def is_time(cell: str) -> bool:
    """Whether this is a date, a time of day, or both."""
    return bool(_TIME.fullmatch(cell.strip())) and not is_number(cell)


def is_numberlike(cell: str) -> bool:
    """Whether this is a number, a mistyped or missing one, or a time: anything but a name."""
    start = cell.strip()[:100]  # The pattern is slow on long text.
    return is_number(cell) or is_missing(cell) or bool(_MISTYPED.fullmatch(start))


def find_decimal(source: Source, cells: Iterable[tuple[int, int, str]], usual: str) -> str | None:
    """The mark of the first (line, column, cell) that reads one way only; None if none has one.

    The marks in `usual` need no such proof.
    """
    doubtful = None
    for line, column, cell in cells:
        if "." not in cell and "," not in cell:
            continue
        text = _tidy(cell)
        marks = [mark for mark, spelling in _SPELLING.items() if spelling.fullmatch(text)]
        if len(marks) == 1:
            return marks[0]
        if marks:
            for mark in usual:
                if mark in text:
                    return mark
            doubtful = doubtful or (line, column, text)
    if doubtful:
        line, column, text = doubtful
        raise source.error(_doubt(text), line, column)
    return None


def _doubt(text: str) -> str:
    return (
        f"{shown(text)} may have decimals or a thousands separator; "
        f"pass {option('decimal', '.')} or {option('decimal', ',')} "
        "to name the file's decimal mark"
    )


@dataclass(frozen=True)
class Numerals:
    """One file's way to write numbers."""

    decimal: str
    #: The user named the mark, so the other one in 1,234 or 1.234 surely groups thousands.
    certain: bool
    #: Delimiters were seen, so the space in "1 234" is not one.
    delimited: bool

    def read(self, cell: str) -> float:
        """The cell's value, or a ValueError that says what is wrong with it."""
        text = _tidy(cell)
        if not text:
            raise ValueError("expected a number, but the cell is empty")
        found = _SPELLING[self.decimal].fullmatch(text)
        if not found:
            raise ValueError(self._complaint(text))
        if group := found["group"]:
            if not self.certain and _EITHER_WAY.fullmatch(text):
                raise ValueError(_doubt(text))
            if group == " " and not (self.certain or self.delimited):
                raise ValueError(
                    f"{shown(text)} may be one number or several; "
                    f"pass {option('decimal')} or {option('delimiter', ' ')}"
                )
            text = text.replace(group, "")
        value = float(text.replace(",", "."))
        if not math.isfinite(value):
            raise ValueError(f"{shown(text)} is too large for a float64; correct it")
        return value

    def read_plain(self, cells: list[str]) -> NDArray[np.float64] | None:
        """What `read` gives for each cell, but quickly; None unless all are plainly spelled."""
        if not _PLAIN[self.decimal].fullmatch("".join(cells)):
            return None
        if self.decimal == ",":
            cells = [cell.replace(",", ".") for cell in cells]
        try:
            values = np.fromiter(map(float, cells), np.float64, len(cells))
        except ValueError:
            return None
        return values if np.isfinite(values).all() else None

    def _complaint(self, text: str) -> str:
        if is_number(text):
            return (
                f"expected the decimal mark {self.decimal!r}, but got {shown(text)}; "
                f"use one mark throughout, or pass {option('decimal')}"
            )
        return f"expected a number, but got {shown(text)}"
