"""Log-mel features, of portable/kernels/sound.h."""

from typing import NamedTuple

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernel import Kernel
from packgrad.core.peepholes import Peepholes

_READINGS_AT_ONCE = 32


class Mel(NamedTuple):
    """A `pg_mel`."""

    length: int
    frames: int
    bands: int
    n_fft: int
    window: int
    hop: int
    pad: int
    htk: bool
    normalized: bool
    bin_hz: float
    lowest_mel: float
    highest_mel: float
    eps: float
    depth: float


class _FrameByFrame(Kernel):
    def __init__(self, function: str, mel: Mel, operands: list[int], result: int) -> None:
        super().__init__(operands, result)
        work = 24 * (mel.n_fft // 2 + 1) + 4 * (mel.bands + 2)
        clip, visits = len(operands) - 1, -(-mel.n_fft // mel.hop)
        peepholes = Peepholes({clip: _READINGS_AT_ONCE}, visits, Blocks(), work, takes_sample=True)
        # With room for the peephole, so that integer readings take no more RAM than floats.
        self._work = work + 4 * _READINGS_AT_ONCE
        self.c_counterpart = BuiltIn(
            "sound", function, "pg_mel", mel._asdict(), self.work_bytes, peepholes=peepholes
        )

    def work_bytes(self, rows: int, integer: bool) -> int:
        return self._work


class LogMel(_FrameByFrame):
    """(x)"""

    def __init__(self, mel: Mel) -> None:
        super().__init__("pg_log_mel", mel, [mel.length], mel.bands * mel.frames)


class LogMelGrad(_FrameByFrame):
    """(dy, y, x)"""

    def __init__(self, mel: Mel) -> None:
        features = mel.bands * mel.frames
        super().__init__("pg_log_mel_grad", mel, [features, features, mel.length], mel.length)
