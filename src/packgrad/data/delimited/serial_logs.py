"""Taking off what sketches and serial monitors print around the numbers."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial

from packgrad.data.numerals import is_time

# The time may be cut, on a capture's first line.
_TIME = re.compile(r"^(?:[\d:.]* ?-?>|\[?(?:[\w :./-]*\d)?\]) ?")
_WHOLE_TIME = re.compile(r"\d\d:\d\d:\d\d(\.\d+)? -?>|\[[\w ./-]*\d:\d\d:\d\d[\d. ]*\] (?![,;])")
_WORD = r"[^\W\d][\w./%°]{0,40}+(?: ?[(\[][^\s,;:]{1,20}[)\]])?"
_NAME = re.compile(
    rf"(?<![^\s,;|])>?({_WORD}(?: {_WORD}){{0,2}}) ?[:=] *(?=[+-]?(?:\.?\d|(?i:nan|inf|ovf)))"
)
_NAMED_VALUE = re.compile(r"\0[^\0\s]+")
_DIGIT = re.compile(r"\d")
_SEMICOLON = re.compile(r";[ \t]*$")

without_time = partial(_TIME.sub, "", count=1)
without_semicolon = partial(_SEMICOLON.sub, "", count=1)


def have_times(lines: list[str]) -> bool:
    """Whether a monitor has put `14:03:07.110 -> ` or `[14:03:07] ` before the lines."""
    return _mostly(_WHOLE_TIME, lines)


def have_semicolons(lines: list[str]) -> bool:
    return _mostly(re.compile(r".*;\s*$"), [line for line in lines if _DIGIT.search(line)])


def _mostly(pattern: re.Pattern[str], lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    return 2 * sum(bool(pattern.match(line)) for line in filled) >= max(len(filled), 1)


@dataclass(frozen=True)
class Plotter:
    """Lines such as `aX:0.88,aY:0.26`, which name their values for a serial plotter."""

    #: A name for every cell, empty where the lines have none.
    columns: list[str]
    names: list[str]
    delimiter: str

    def without_names(self, line: str) -> str:
        """A line with other names stays, and is a bad row: its values mean something else."""
        parts = _NAME.split(line)
        return "".join(parts[::2]) if parts[1::2] == self.names else line


def find_plotter(lines: list[str]) -> Plotter | None:
    """None unless most lines name most of their numbers, and in the same way."""
    lines = [line for line in lines if _DIGIT.search(line) and not line.startswith(("#", "//"))]
    found = [tuple(_NAME.findall(line)) if ":" in line or "=" in line else () for line in lines]
    names, count = next(iter(Counter(found).most_common(1)), ((), 0))
    if not names or 2 * count <= len(lines):
        return None
    example = _NAME.sub("\0", without_semicolon(lines[found.index(names)])).strip()
    delimiter = next((each for each in ",;|\t" if each in example), " ")
    cells = [cell.strip() for cell in example.split(delimiter.strip(" ") or None)]
    named = [cell for cell in cells if _NAMED_VALUE.fullmatch(cell)]
    numeric = [cell for cell in cells if _DIGIT.search(cell) and not is_time(cell)]
    if len(named) != len(names) or 2 * len(named) <= len(numeric):
        return None
    unused = iter(names)
    return Plotter([next(unused) if "\0" in cell else "" for cell in cells], list(names), delimiter)
