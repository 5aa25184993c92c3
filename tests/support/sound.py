"""Clips of sound, and their features by other means than packgrad's."""

import numpy as np
import pytest

from support.needs import shared


def chirps(count, samples, seed=0):
    """Rising tones in noise, whose loudness swells from nothing to beyond full scale."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, samples)
    tones = np.sin(samples * time**2 * rng.uniform(0.2, 1.5, (count, 1, 1)))
    swell = 10 ** (5 * np.sin(np.pi * time * rng.uniform(1, 3, (count, 1, 1))) ** 2 - 0.3)
    noisy = swell * (tones + rng.normal(0, 0.1, tones.shape))
    return noisy.clip(-32768, 32767).astype(np.int16)


def spoken_clips():
    recorded = np.load(shared("data/wake_words_audio.npz"))
    return np.split(recorded["audio"], recorded["offsets"][1:-1])


def micro_features(clip):
    """[40, frames] from pymicro-features, which always moves on by 160 samples."""
    front = pytest.importorskip("pymicro_features").MicroFrontend()
    pieces = np.asarray(clip, "<i2").ravel()[: np.size(clip) // 160 * 160].reshape(-1, 160)
    frames = [front.process_samples(piece.tobytes()).features for piece in pieces]
    return np.array([frame for frame in frames if frame], np.float32).T


def mlperf_features(clip):
    """[10, frames], by the steps of MLPerf Tiny's get_dataset.py and of tf.signal."""
    fft = pytest.importorskip("scipy.fft")
    clip = np.ravel(clip).astype(float)
    frames = np.lib.stride_tricks.sliding_window_view(clip / clip.max(), 480)[::320]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(481)[:-1], 512))
    bins, ends = (1127 * np.log1p(hz / 700) for hz in (np.arange(257) * 31.25, np.r_[20, 4000]))
    corners = np.linspace(*ends, 42)
    bank = np.array([np.interp(bins, corners[band : band + 3], [0, 1, 0]) for band in range(40)])
    return fft.dct(np.log(magnitudes @ bank.T + 1e-6))[:, :10].T / np.sqrt(2 * 40)
