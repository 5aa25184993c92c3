"""Mel-frequency cepstral coefficients, of portable/kernels/cepstrum.h."""

import numpy as np

from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernels.sound import Mel, Transforming


class Cepstrum(Transforming):
    """(x)"""

    def __init__(self, mel: Mel, terms: int) -> None:
        # TensorFlow's cosine transform, which weighs the first term like the others.
        angles = np.outer(np.arange(terms), np.arange(mel.bands) + 0.5) * np.pi / mel.bands
        cosines = (np.cos(angles) * np.sqrt(2 / mel.bands)).astype(np.float32).ravel()
        fields = {"mel": mel._asdict(), "terms": terms, "cosines": cosines}
        function = BuiltIn("cepstrum", "pg_mel_cepstrum", "pg_cepstrum", fields)
        super().__init__(function, [mel.length], terms * mel.frames, mel.work_bytes, mel.visits + 1)
