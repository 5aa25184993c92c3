"""Features of a spectrum, of portable/kernels/sound.h and band_powers.h."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernel import Kernel
from packgrad.core.kernels.geometry import Axis
from packgrad.core.kernels.spectra import Floats
from packgrad.core.peepholes import Peepholes
from packgrad.core.sliding import Lines, Slide

_READINGS_AT_ONCE = 64


class Mel(NamedTuple):
    """A `pg_mel`."""

    length: int
    frames: int
    bands: int
    n_fft: int
    hop: int
    pad: int
    eps: float
    depth: float
    turns: Floats
    window: Floats
    edges: NDArray[np.int32]
    shares: Floats

    @property
    def work_bytes(self) -> int:
        """Those of a `pg_mel_work`."""
        return _transform_bytes(self.n_fft // 2) + 4 * self.bands

    @property
    def visits(self) -> int:
        """The frames that a reading is in."""
        return -(-self.n_fft // self.hop)


class Transforming(Kernel):
    """It reads one operand, the `signal`, through a peephole into a Fourier transform."""

    def __init__(
        self,
        function: BuiltIn,
        operands: list[int],
        result: int,
        work: int,
        visits: int = 1,
        signal: int = -1,
        stored: tuple[int, ...] = (),
    ) -> None:
        super().__init__(operands, result, stored=stored)
        widths = {signal % len(operands): _READINGS_AT_ONCE}
        peepholes = Peepholes(widths, visits, Blocks(), work, takes_sample=True)
        # With room for the peephole, so that integer readings take no more RAM than floats.
        self._work = work + 4 * _READINGS_AT_ONCE
        self.c_counterpart = function._replace(work_bytes=self.work_bytes, peepholes=peepholes)

    def work_bytes(self, rows: int, integer: bool) -> int:
        return self._work


def _transform_bytes(half: int) -> int:
    """Those of a `pg_transform`."""
    return 16 * (half + 1)


class _FrameByFrame(Transforming):
    def __init__(self, name: str, mel: Mel, operands: list[int], result: int) -> None:
        function = BuiltIn("sound", name, "pg_mel", mel._asdict())
        super().__init__(function, operands, result, mel.work_bytes, mel.visits)


class LogMel(_FrameByFrame):
    """(x)"""

    def __init__(self, mel: Mel) -> None:
        super().__init__("pg_log_mel", mel, [mel.length], mel.bands * mel.frames)
        self._mel = mel

    def over_time(self, lines: Mapping[int, Lines]) -> Slide | None:
        mel = self._mel

        def piece(axis: Axis) -> Kernel:
            return LogMel(mel._replace(length=axis.size, frames=axis.out, pad=axis.pad, depth=0.0))

        axis = Axis(mel.length, mel.frames, mel.n_fft, mel.hop, pad=mel.pad)
        slide = Slide(axis, Lines(mel.bands, mel.frames, 1), piece, depth=mel.depth)
        return slide if lines[0].length == mel.length else None


class LogMelGrad(_FrameByFrame):
    """(dy, y, x)"""

    def __init__(self, mel: Mel) -> None:
        features = mel.bands * mel.frames
        super().__init__("pg_log_mel_grad", mel, [features, features, mel.length], mel.length)


class Bands(NamedTuple):
    """A `pg_bands`."""

    channels: int
    length: int
    half: int
    bands: int
    turns: Floats
    window: Floats
    edges: NDArray[np.int32]


class _ChannelByChannel(Transforming):
    def __init__(self, name: str, split: Bands, operands: list[int], result: int) -> None:
        function = BuiltIn("band_powers", name, "pg_bands", split._asdict())
        super().__init__(function, operands, result, _transform_bytes(split.half))


class BandPowers(_ChannelByChannel):
    """(x)"""

    def __init__(self, split: Bands) -> None:
        readings, features = split.channels * split.length, split.channels * (1 + split.bands)
        super().__init__("pg_band_powers", split, [readings], features)


class BandPowersGrad(_ChannelByChannel):
    """(dy, x)"""

    def __init__(self, split: Bands) -> None:
        readings, features = split.channels * split.length, split.channels * (1 + split.bands)
        super().__init__("pg_band_powers_grad", split, [features, readings], readings)
