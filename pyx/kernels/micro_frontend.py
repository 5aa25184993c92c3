"""TensorFlow Lite Micro's audio front end, of portable/kernels/micro_frontend.h, and its tables.

The original finds its tables in float32, so these round wherever it does. Each function is taken
in float64 first, since its last bit in float32 differs from one machine to the next.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.counterparts import BuiltIn
from packgrad.core.formats import Grid
from packgrad.core.kernels.geometry import Axis
from packgrad.core.kernels.sound import Transforming
from packgrad.core.sliding import Lines, Slide

SAMPLE_RATE, BANDS, WINDOW = 16000, 40, 480
#: Those of a `pg_micro_state`.
STATE_WORDS = BANDS + 1
_N_FFT, _LOWEST_HZ, _HIGHEST_HZ = 512, 125, 7500

_Table = NDArray[np.int16]


class MicroFrontend(Transforming):
    """(x), or in a stream (x, state). With a `grid` it gives bytes, and holds no clip's floats."""

    def __init__(self, axis: Axis, unit: float, grid: Grid | None, skip: int | None = None) -> None:
        self._axis, self._unit, self._grid = axis, unit, grid
        fields = {"frames": axis.out, "step": axis.stride, "skip": skip or 0, "unit": unit}
        if grid:
            fields |= {"grid_scale": grid.scale, "code_of_zero": grid.code_of_zero}
        function = BuiltIn("micro_frontend", "pg_micro_frontend", "pg_micro", fields | _tables())
        super().__init__(
            function,
            [axis.size] if skip is None else [axis.size, STATE_WORDS],
            BANDS * axis.out,
            work=2 * _N_FFT + 4 * (BANDS + STATE_WORDS),
            visits=-(-WINDOW // axis.stride),
            signal=0,
            # A kernel writes stored bytes if it names any operand here, even one that it lacks.
            stored=(1,) if grid else (),
        )

    def over_time(self, lines: Mapping[int, Lines]) -> Slide | None:
        def piece(axis: Axis, skip: int) -> MicroFrontend:
            return MicroFrontend(axis, self._unit, self._grid, skip)

        slide = Slide(self._axis, Lines(BANDS, self._axis.out, 1), piece, carried=STATE_WORDS)
        return slide if lines[0].length == self._axis.size else None


@cache
def _tables() -> dict[str, _Table]:
    turns = np.exp(-2j * np.pi * np.arange(3 * _N_FFT // 4) / _N_FFT).view(np.float64)
    angles = np.float32(2 * np.pi) / WINDOW * (np.arange(WINDOW, dtype=np.float32) + 0.5)
    window = 0.5 - 0.5 * np.cos(angles, dtype=np.float64).astype(np.float32)
    fractions = np.linspace(0, 1, 129)
    edges, shares = _bands()
    return {
        "turns": _nearest(turns * (2**15 - 1)),
        "window": _nearest(window * 2**12),
        "edges": edges,
        "shares": shares,
        "gains": _gains(),
        "log_bends": _nearest((np.log2(1 + fractions) - fractions) * 2**16),
    }


def _nearest(values: NDArray[np.floating]) -> _Table:
    return np.floor(values + 0.5).astype(np.int16)


def _mels(hertz: ArrayLike) -> NDArray[np.float32]:
    ratios = np.asarray(hertz, np.float32) / 700
    return np.float32(1127) * np.log1p(ratios, dtype=np.float64).astype(np.float32)


def _bands() -> tuple[_Table, _Table]:
    lowest, highest = _mels([_LOWEST_HZ, _HIGHEST_HZ])
    # The log1pf of glibc 2.36 rounds this one up, which shows in the shares of two bins.
    highest = np.nextafter(highest, np.float32(np.inf))
    spacing = (highest - lowest) / np.float32(BANDS + 1)
    corners = lowest + spacing * np.arange(BANDS + 2, dtype=np.float32)
    bins = _mels(np.fft.rfftfreq(_N_FFT, 1 / SAMPLE_RATE))
    edges = np.searchsorted(bins, corners, side="right")
    above = np.repeat(np.arange(1, BANDS + 2), np.diff(edges))
    falling = (corners[above] - bins[edges[0] : edges[-1]]) / np.diff(corners)[above - 1]
    shares = np.pad(np.c_[1 - falling, falling], ((edges[0], 0), (0, 0)))
    return edges.astype(np.int16), _nearest(shares.ravel() * 2**12)


def _gains() -> _Table:
    """Over each octave of the noise, the parabola through its gains at both ends and halfway."""

    def gain(noise: int) -> int:
        level = float(np.float32(noise / 2**7) + np.float32(80))
        return int(np.float32(2**21 * level ** -float(np.float32(0.95))) + np.float32(0.5))

    terms = [gain(0), 0, 0, gain(1), 0, 0]
    for start in (2**bits for bits in range(1, 32)):
        halfway, whole = (gain(end) - gain(start) for end in (start * 3 // 2, 2 * start))
        terms += [gain(start), 4 * halfway - whole, 2 * whole - 4 * halfway]
    return np.array(terms, np.int16)
