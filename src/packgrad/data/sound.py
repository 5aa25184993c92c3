"""Reading WAV and FLAC."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from packgrad.data.columns import Columns
from packgrad.data.contents import Opened, Request, Table
from packgrad.data.source import File
from packgrad.support.extras import require

_FULL_SCALE = 32768
# Filters and float recorders overshoot full scale, but by less than this.
_HEADROOM = 16
# A program that writes to a pipe cannot know the length, and states about 2 or 4 GiB.
_UNKNOWN_LENGTH = 0x7FFF0000


def open_sound(file: File, request: Request) -> Opened:
    soundfile = require("soundfile", "audio")
    try:
        # Bytes, since not every name can be encoded. Windows takes text.
        with soundfile.SoundFile(file.path if os.name == "nt" else os.fsencode(file.path)) as sound:
            values = sound.read(sound.frames, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise file.error(f"expected WAV or FLAC sound: {error.error_string}") from None
    if len(values) < sound.frames or _is_cut_wav(file.path):
        raise file.error(f"the sound is cut off after {len(values):,} frames; copy it again")
    if not values.size:
        raise file.error("expected sound, but its header states no frames; save it again")
    values *= _FULL_SCALE
    if not np.isfinite(values).all():
        raise file.error("the sound holds a value that is no finite number; remove the file")
    if (peak := np.abs(values).max() / _FULL_SCALE) > _HEADROOM:
        raise file.error(
            f"the sound peaks at {peak:,.0f} times full scale; save float sound between -1 and 1, "
            "or as 16-bit integers"
        )
    table = Table(values, None, None, None, sample_rate=sound.samplerate, is_sound=True)
    return Opened(
        Columns(file, None, values.shape[1]), lambda _, kept: replace(table, values=values[:, kept])
    )


def _is_cut_wav(path: str) -> bool:
    """Whether the data is shorter than stated. libsndfile reads what there is, and says nothing."""
    with open(path, "rb") as handle:
        head, length = handle.read(36), os.path.getsize(path)
        if head[8:12] != b"WAVE":
            return False
        handle.seek(12)
        while len(chunk := handle.read(8)) == 8:
            size = int.from_bytes(chunk[4:], "big" if head[:4] == b"RIFX" else "little")
            if chunk[:4] == b"data":
                if head[:4] == b"RF64":
                    return length - handle.tell() < int.from_bytes(head[28:], "little")
                return length - handle.tell() < size < _UNKNOWN_LENGTH
            handle.seek(size + size % 2, os.SEEK_CUR)
    return False
