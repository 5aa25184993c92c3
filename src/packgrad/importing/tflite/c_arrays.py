"""The bytes of a file that `xxd -i` or a script has written out as a C array."""

from __future__ import annotations

import re
from collections.abc import Iterator

from charset_normalizer.utils import identify_sig_or_bom

from packgrad.core.errors import FileFormatError
from packgrad.support.limits import check_limit

_COMMENT_OR_STRING = re.compile(r'//[^\r\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\r\n]|\\.)*+"?', re.DOTALL)
_BRACES = re.compile(r"\{([^{}]*+)\}")
_NUMBER = re.compile(r"(-?(?:0x[0-9a-f]{1,8}|[1-9][0-9]{0,2})|(0[0-7]{0,3}))u?", re.IGNORECASE)
#: The bytes of an array that tell what it holds.
_START = 8


def array_in(source: bytes, magic: bytes, offset: int) -> bytes | None:
    """The one array in C source that has `magic` at `offset`, or None if there is none."""
    check_limit("bytes of C source", len(source))
    encoding, _ = identify_sig_or_bom(source)
    text = _COMMENT_OR_STRING.sub(" ", source.decode(encoding or "latin-1", errors="replace"))
    # Of piped input, xxd writes the numbers alone.
    bodies = (match[1] for match in _BRACES.finditer(text)) if "{" in text else [text]
    found = [body for body in bodies if _start_of(body)[offset:].startswith(magic)]
    if len(found) > 1:
        raise FileFormatError(f"it holds {len(found)} models; put each in a file of its own")
    if not found and text.count("{") > text.count("}"):
        raise FileFormatError("an array in it has no closing brace; the file may be cut short")
    return bytes(_numbers(found[0].rstrip().removesuffix(",").split(","))) if found else None


def _start_of(body: str) -> bytes:
    try:
        return bytes(_numbers(body.split(",", _START)[:_START]))
    except FileFormatError:
        return b""


def _numbers(items: list[str]) -> Iterator[int]:
    known: dict[str, int] = {}
    for place, item in enumerate(items):
        if item not in known:
            match = _NUMBER.fullmatch(item.strip())
            if not match or not -128 <= (number := int(match[1], 8 if match[2] else 0)) <= 255:
                raise FileFormatError(
                    f"element {place} of its array, {item.strip()[:20]!r}, is no byte"
                )
            known[item] = number % 256
        yield known[item]
