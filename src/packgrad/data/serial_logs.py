"""Taking off what sketches and serial monitors print around the numbers."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial

# The time may be cut, on a capture's first line.
_TIME = re.compile(r"^([\d:.]* ?-)?> ?")
_WHOLE_TIME = re.compile(r"\d\d:\d\d:\d\d(\.\d+)? ->")
_WORD = r"[^\W\d][\w./%°]{0,40}+(?: ?[(\[][^\s,;:]{1,20}[)\]])?"
_NAME = re.compile(
    rf"(?<![^\s,;|])>?({_WORD}(?: {_WORD}){{0,2}}) ?[:=] *(?=[+-]?(?:\.?\d|(?i:nan|inf|ovf)))"
)
_DIGIT = re.compile(r"\d")
_SEMICOLON = re.compile(r";[ \t]*$")

without_time = partial(_TIME.sub, "", count=1)
without_semicolon = partial(_SEMICOLON.sub, "", count=1)


def have_times(lines: list[str]) -> bool:
    """Whether the Arduino IDE has put `14:03:07.110 -> ` before the lines."""
    return _mostly(_WHOLE_TIME, lines)


def have_semicolons(lines: list[str]) -> bool:
    return _mostly(re.compile(r".*;\s*$"), [line for line in lines if _DIGIT.search(line)])


def _mostly(pattern: re.Pattern[str], lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    return 2 * sum(bool(pattern.match(line)) for line in filled) >= max(len(filled), 1)


@dataclass(frozen=True)
class Plotter:
    """Lines such as `aX:0.88,aY:0.26`, which name their values for a serial plotter."""

    names: list[str]
    example: str

    def without_names(self, line: str) -> str:
        """A line with other names stays, and is a bad row: its values mean something else."""
        parts = _NAME.split(line)
        return "".join(parts[::2]) if parts[1::2] == self.names else line

    def columns(self, delimiter: str) -> list[str]:
        """A name for every cell, empty where the lines have none."""
        cells = _NAME.sub("\0", self.example).split(None if delimiter == " " else delimiter)
        names = iter(self.names)
        return [next(names) if "\0" in cell else "" for cell in cells]


def find_plotter(lines: list[str]) -> Plotter | None:
    """None unless most lines name most of their numbers, and in the same way."""
    lines = [line for line in lines if _DIGIT.search(line) and not line.startswith(("#", "//"))]
    found = [tuple(_NAME.findall(line)) if ":" in line or "=" in line else () for line in lines]
    for names, count in Counter(found).most_common(1):
        example = lines[found.index(names)]
        if names and 2 * count > len(lines):
            bare = _NAME.sub("\0", example)
            unnamed = sum(
                bool(re.search(r"^[^\0]*\d", cell)) for cell in re.split(r"[\s,;|]", bare)
            )
            # A decimal comma leaves digits behind it that are no number of their own.
            if len(names) > unnamed - len(re.findall(r"\0[+-]?\d+,\d", bare)):
                return Plotter(list(names), example)
    return None
