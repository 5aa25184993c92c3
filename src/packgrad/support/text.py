"""Which encoding a user's file is in: UTF-8, UTF-16, UTF-32 or Windows-1252."""

from __future__ import annotations

import re
from typing import BinaryIO

_BLOCK_BYTES = 2**16
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_WIDE_TEXT = re.compile(rb"\A(?:\xff\xfe|\xfe\xff)|\0[^\0]\0{1,3}[^\0]")


def encoding_of(file: BinaryIO) -> str:
    """The codec to read `file` with. A damaged file gets one too: reading finds the fault."""
    from charset_normalizer import from_bytes

    # Only one block is held in memory: the first that plain ASCII does not explain.
    while (sample := file.read(_BLOCK_BYTES)) and sample.isascii() and b"\0" not in sample:
        pass
    # The library judges by how much a text is like prose, which a table is not. Left to choose
    # among all, it takes a short UTF-8 header such as "µT" for Windows-1252 or UTF-16.
    if _WIDE_TEXT.search(sample):
        allowed, end = _WIDE, len(sample) // 4 * 4 or len(sample)
        while end > 4 and not sample[end - 4 : end].isascii():  # not within a character
            end -= 4
        sample = sample[:end]
    else:
        sample += file.readline(_BLOCK_BYTES)
        has_utf_8 = not sample.decode(errors="ignore").isascii()
        allowed = ["utf_8"] if has_utf_8 else ["utf_8", "cp1252"]
    best = from_bytes(sample, cp_isolation=allowed, threshold=float("inf")).best()
    if best is None:
        return "cp1252" if "cp1252" in allowed else "utf-8"
    return best.encoding.replace("_", "-")
