"""Which format a file is in, and which function reads it."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packgrad.core.errors import FileFormatError
from packgrad.data.contents import Opened, Request
from packgrad.data.delimited.reading import open_delimited, survey
from packgrad.data.edge_impulse import open_edge_impulse
from packgrad.data.lessons import MAGIC
from packgrad.data.sound import open_sound
from packgrad.data.source import File
from packgrad.data.uea import open_uea

_AS_CSV = "save its table as CSV"
_AS_WAV = "convert it to WAV or FLAC"
_UNPACK = "unpack it first"
_HEAD_BYTES = 65536
_COMMENTS = rb"\W{0,3}?(?:[#%][^\r\n]*+|\s)*+"


class Format(NamedTuple):
    name: str
    suffixes: str
    #: A pattern for the file's first bytes.
    signature: bytes
    #: Its reader, or else what to do with such a file.
    reader: Callable[[File, Request], Opened] | str


_ZIP = Format("ZIP", ".zip", rb"PK\x03\x04", _UNPACK)
FORMATS = [
    Format("WAV", ".wav .wave", rb"(RIFF|RIFX|RF64)....WAVE", open_sound),
    Format("FLAC", ".flac", rb"fLaC", open_sound),
    Format("JSON", ".json .jsonl", rb'\W{0,3}\s*(\[\s*)?\{\s*"', open_edge_impulse),
    Format("ARFF", ".arff", _COMMENTS + rb"(?i:@relation)\s", "use the data's .ts or CSV form"),
    Format("UEA", ".ts", _COMMENTS + rb"(?i:@(problemname|\w+ (true|false)))\s", open_uea),
    Format("CBOR", ".cbor", rb"[\xa3\xbf]iprotected", "export it as JSON or CSV"),
    Format("Excel", ".xlsx .xlsm .xlsb", rb"PK\x03\x04.*xl/(workbook|worksheets)", _AS_CSV),
    Format("Excel 97", ".xls", rb"\xd0\xcf\x11\xe0", _AS_CSV),
    Format("OpenDocument", ".ods", rb"PK\x03\x04.{26}mimetype", _AS_CSV),
    Format("Parquet", ".parquet", rb"PAR1\x15", _AS_CSV),
    Format("Arrow", ".arrow .feather", rb"ARROW1\0", _AS_CSV),
    Format("MATLAB", ".mat", rb"MATLAB \d\.\d MAT", _AS_CSV),
    Format("HDF5", ".h5 .hdf5 .hdf", rb"\x89HDF", _AS_CSV),
    Format("SQLite", ".sqlite .db", rb"SQLite format 3\0", _AS_CSV),
    Format("TDMS", ".tdms", rb"TDSm", _AS_CSV),
    Format("EDF", ".edf .bdf", rb"0 {7}.{160}(\d\d\.\d\d\.\d\d){2}", _AS_CSV),
    Format("XML", ".xml", rb"\W{0,3}<\?xml", _AS_CSV),
    Format("pickle", ".pkl .pickle", rb"\x80[\x02-\x05]", _AS_CSV),
    Format("NumPy", ".npy .npz", rb"\x93NUMPY|PK\x03\x04.{26}\w+\.npy", "use numpy.load"),
    Format("lesson log", "", MAGIC, "it is no table, so use pg.data.load"),
    Format("MP3", ".mp3", rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]", _AS_WAV),
    Format("Ogg", ".ogg .opus", rb"OggS", _AS_WAV),
    Format("MPEG-4", ".m4a .mp4 .aac", rb"\0...ftyp", _AS_WAV),
    Format("AIFF", ".aif .aiff", rb"FORM....AIF", _AS_WAV),
    _ZIP,
    Format("gzip", ".gz .tgz", rb"\x1f\x8b", _UNPACK),
    Format("bzip2", ".bz2", rb"BZh\d1AY", _UNPACK),
    Format("xz", ".xz", rb"\xfd7zXZ", _UNPACK),
    Format("7-Zip", ".7z", rb"7z\xbc\xaf", _UNPACK),
    Format("RAR", ".rar", rb"Rar!\x1a", _UNPACK),
    Format("tar", ".tar", rb".{257}ustar[\0 ]", _UNPACK),
]


def open_table(path: str, request: Request) -> Opened:
    """Goes by the first bytes, and then by the name. Any other file is taken for delimited text."""
    file = File(path)
    with open(path, "rb") as handle:
        head = handle.read(_HEAD_BYTES)
    heads = head, head.replace(b"\0", b"")  # for text in UTF-16
    signed = [f for f in FORMATS if any(re.match(f.signature, h, re.DOTALL) for h in heads)]
    named = [f for f in FORMATS if Path(path).suffix.lower() in f.suffixes.split()]
    if not signed and (not named or _is_table(file, request)):
        return open_delimited(file, request)
    # Workbooks and .npz files are ZIP files too.
    name, _, _, reader = (named if named and signed[:1] == [_ZIP] else signed or named)[0]
    if isinstance(reader, str):
        raise file.error(f"the {name} format is not read; {reader}")
    return reader(file, request)


def _is_table(file: File, request: Request) -> bool:
    """Instruments save text under names such as .xls and .mat."""
    with suppress(FileFormatError):
        structure = survey(file, replace(request, bad_rows="error")).structure
        return len(structure.text_columns) < structure.width
    return False
