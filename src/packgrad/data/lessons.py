"""Reading a dump of the flash in which `packgrad_lessons.h` keeps what a device was taught."""

from __future__ import annotations

import math
import struct
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import Shape
from packgrad.data.source import File

MAGIC = b"\x89PGL"
#: NumPy's type for the readings of each type number.
TYPES = ("<f4", "<i2", "i1", "u1")

_BOOKEND = struct.Struct("<4sHHII")
_HEAD = struct.Struct("<II")
_FORM = struct.Struct("<4IfIII")
_CRC_RESIDUE = 0x2144DF1C


class Lesson(NamedTuple):
    name: str
    #: What the readings are worth, in the shape that `logged_shape` gives.
    x: NDArray[np.float32]
    sample_rate: float | None


class Summary(NamedTuple):
    """What a log holds."""

    #: How many lessons stand, for each class.
    classes: dict[str, int]
    struck: int
    torn: int
    used_bytes: int
    #: Some of these are set aside for striking lessons out.
    free_bytes: int


class Log(NamedTuple):
    #: Those that stand, oldest first.
    lessons: list[Lesson]
    summary: Summary


def logged_shape(shape: Shape, channel_axis: int) -> Shape:
    """A sample's shape in a log: four axes, with the channels first and axes of size 1 last."""
    moved = (shape[channel_axis], *shape[:channel_axis], *shape[channel_axis + 1 :])
    sizes = [size for size in moved if size > 1] + [1] * 4
    return (*sizes[:3], math.prod(sizes[3:]))


def holds_lessons(path: str) -> bool:
    if not Path(path).is_file():  # a look into a pipe would use up its first bytes
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_log(path: str) -> Log:
    """The lessons in a dump of a log's slot, and a summary of it. Later bytes are passed over."""
    file, dump = File(path), Path(path).read_bytes()
    chunk, size = _geometry(file, dump)
    start = -(-_BOOKEND.size // chunk) * chunk
    limit, end, after_stray = size - start, start, 0
    records: dict[int, bytes] = {}
    last = dump[limit : limit + _BOOKEND.size]
    struck, torn, is_erased = set(), 0, _is_blank(last)
    for offset in range(start, limit, chunk):
        word, check = _HEAD.unpack_from(dump, offset)
        kind = chr(word & 0xFF) if check == zlib.crc32(_HEAD.pack(word, offset)) else None
        value = (word >> 8) * chunk
        if kind == "L" and 0 < value <= limit - offset:
            records[offset] = dump[offset : offset + value]
            end = max(end, offset + value)
        elif kind == "S":
            struck.add(value)
        elif kind == "E":
            is_erased = True
        elif _is_blank(dump[offset : offset + chunk]):
            continue
        elif offset >= end:
            torn, after_stray = torn + (offset != after_stray), offset + chunk
        end = max(end, offset + chunk)
    if last != dump[: _BOOKEND.size] and dump.find(dump[: _BOOKEND.size], limit, 2 * limit) > limit:
        raise file.error("bytes were added to this log of lessons; dump it again, as binary")
    if is_erased:
        return Log([], Summary({}, 0, 0, 2 * start, limit - start))

    standing = [record for offset, record in records.items() if offset not in struck]
    lessons = [_lesson(file, record) for record in standing if zlib.crc32(record) == _CRC_RESIDUE]
    classes = dict(Counter(lesson.name for lesson in lessons))
    torn += len(standing) - len(lessons)
    summary = Summary(classes, len(records) - len(standing), torn, end + start, limit - end)
    return Log(lessons, summary)


def _geometry(file: File, dump: bytes) -> tuple[int, int]:
    """The bytes of a chunk, and of the log."""
    bookend = dump[: _BOOKEND.size]
    if not dump.startswith(MAGIC) or len(bookend) < _BOOKEND.size:
        raise file.error("expected a log of lessons, dumped from the first byte of its slot")
    _, version, chunk, size, _ = _BOOKEND.unpack(bookend)
    is_possible = chunk and not chunk % 8 and not size % chunk and size >= 6 * chunk
    if zlib.crc32(bookend) != _CRC_RESIDUE or (version == 1 and not is_possible):
        raise file.error("the start of this log of lessons is damaged; dump it again, as binary")
    if version != 1:
        raise file.error(f"this log of lessons has version {version}; upgrade packgrad to read it")
    if len(dump) < size:
        raise file.error(
            f"the log has {size:,} bytes, but this dump has {len(dump):,}; dump the whole slot, "
            "since its end tells which lessons were struck out"
        )
    return chunk, size


def _is_blank(content: bytes) -> bool:
    return set(content) in ({0}, {0xFF})


def _lesson(file: File, record: bytes) -> Lesson:
    try:
        *shape, rate, kind, runs, name_bytes = _FORM.unpack_from(record, _HEAD.size)
        name_at = _HEAD.size + _FORM.size
        name, body = record[name_at : name_at + name_bytes], record[name_at + name_bytes : -4]
        size = math.prod(shape)
        if runs:
            run = np.dtype([("worth", "<f4", 2), ("codes", TYPES[kind], (size // runs,))])
            stored = np.frombuffer(body, run, runs)
            x = stored["codes"] * stored["worth"][:, :1] + stored["worth"][:, 1:]
        else:
            x = np.frombuffer(body, TYPES[kind], size)
        return Lesson(name.decode(), x.astype(np.float32).reshape(shape), rate or None)
    except (ValueError, IndexError, OverflowError, struct.error):
        raise file.error("it holds a lesson that no firmware can have written") from None
