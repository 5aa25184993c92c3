"""Reading WAV and FLAC."""

from __future__ import annotations

import os
import re

import numpy as np

from packgrad.data.columns import Columns
from packgrad.data.contents import Request, Table
from packgrad.data.source import File
from packgrad.support.extras import require

_FULL_SCALE = 32768
# libsndfile reads what there is of a WAV, and tells of the rest only in its log.
_SHORTFALL = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
# A program that writes to a pipe cannot know the length, and states about 2 or 4 GiB.
_UNKNOWN_LENGTH = 0x7FFF0000


def read_sound(file: File, request: Request) -> Table:
    soundfile = require("soundfile", "audio")
    try:
        # Bytes, since not every name can be encoded. Windows takes text.
        with soundfile.SoundFile(file.path if os.name == "nt" else os.fsencode(file.path)) as sound:
            values = sound.read(dtype="float32", always_2d=True)
            short = _SHORTFALL.search(sound.extra_info)
    except soundfile.LibsndfileError as error:
        raise file.error(f"expected WAV or FLAC sound: {error.error_string}") from None
    if (short and int(short[1]) < _UNKNOWN_LENGTH) or len(values) < sound.frames:
        raise file.error(f"the sound is cut off after {len(values):,} frames; copy it again")
    if not values.size:
        raise file.error("expected sound, but the file has no frames; remove it")
    values *= _FULL_SCALE
    if not np.isfinite(values).all():
        raise file.error("the sound holds a value that is no finite number; remove the file")
    kept = Columns(file, None, values.shape[1]).channels(request.labels, request.ignored)
    return Table(values[:, kept], None, None, None, sample_rate=sound.samplerate, is_sound=True)
