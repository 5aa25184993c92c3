"""The constant tables of the kernels that take a spectrum."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def turns(half: int) -> Floats:
    """Those of a `pg_transform`."""
    return np.exp(-1j * np.pi * np.arange(half + 1) / half).astype(np.complex64).view(np.float32)


def halved_hann(length: int, frame: int, start: int = 0) -> Floats:
    """Hann's periodic window, from `start` in a frame. `pg_real_fourier` doubles it again."""
    window = np.zeros(frame, np.float32)
    window[start : start + length] = np.sin(np.pi * np.arange(length) / length) ** 2 / 2
    return window


def triangles(
    bins: NDArray[np.floating], corners: NDArray[np.float64], heights: NDArray[np.float64]
) -> tuple[NDArray[np.int32], Floats]:
    """The `edges` and `shares` of a `pg_mel`. Band b rises from corner b and falls to corner b + 2.

    `bins` says where each bin lies on the scale of the corners.
    """
    edges = np.searchsorted(bins, corners, side="right")
    shares = np.zeros((edges[-1], 2), np.float32)
    inside = np.arange(edges[0], edges[-1])
    rising = np.searchsorted(corners, bins[inside]) - 1
    risen = (bins[inside] - corners[rising]) / np.diff(corners)[rising]
    heights = np.pad(heights, 1)
    shares[inside] = np.c_[risen * heights[rising + 1], (1 - risen) * heights[rising]]
    return edges.astype(np.int32), shares.ravel()
