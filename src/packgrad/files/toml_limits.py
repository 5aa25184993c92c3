"""Limits on a TOML text. `tomllib` recurses on nesting, and is quadratic in a key's parts."""

from __future__ import annotations

import re

from packgrad.core.errors import FileFormatError

_MOST_LEVELS, _MOST_PARTS, _MOST_PARTS_IN_ALL = 100, 32, 50_000
# A string may lack its end, so that no text is scanned twice. The parser reports that.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+(?:"{3,5})?'
    r"|'''(?:[^']|'(?!''))*+(?:'{3,5})?"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+",
    re.DOTALL,
)
_BRACKET_OR_WORD = re.compile(r"[\[\]{}]|[^\[\]{}=,\n]+")


def check_toml_limits(text: str) -> None:
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    levels, dots, parts = [0], 0, 0
    for token in _BRACKET_OR_WORD.finditer(bare):
        if token[0] in ("[", "{"):
            levels.append(levels[-1] + dots + 1)
            dots = 0
        elif token[0] in ("]", "}"):
            levels, dots = levels[:-1] or [0], 0
        elif not token[0].isspace():
            dots = token[0].count(".")
            parts += dots + 1 if dots > 1 else 0  # a word with one dot may be a number
        for amount, limit, what in (
            (dots + 1, _MOST_PARTS, "parts in a dotted key"),
            (levels[-1], _MOST_LEVELS, "levels of lists and tables"),
            (parts, _MOST_PARTS_IN_ALL, "parts in all keys with several dots"),
        ):
            if amount > limit:
                line = bare.count("\n", 0, token.start()) + 1
                raise FileFormatError(f"line {line} passes the limit of {limit:,} {what}")
