from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad.data.preparing.scaling import channel_statistics
from support import needs


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def cut(signal, size, stride):
    """Windows, or with a size of 1 the rows of a table."""
    x = pg.data.windows(signal, size, stride)
    return x[..., 0] if size == 1 else x


def plain(x):
    axes = (0, *range(2, x.ndim))
    return x.mean(axes, np.float64), x.std(axes, np.float64)


CUTS = pytest.mark.parametrize(("size", "stride"), [(1, 1), (32, 32), (32, 8), (100, 1)])


@CUTS
@pytest.mark.parametrize("glitches", [[100], [-32768], [3e38], [1000, 32767, 32767]])
def test_wild_readings_leave_the_scaling_as_it_was(size, stride, glitches):
    signal = noise(640, 2) * [1, 300] + [0, 101300]
    clean = plain(cut(signal, size, stride))
    for place, glitch in enumerate(glitches):
        signal[200 + 77 * place] = glitch, 0
    notes = []
    mean, std = channel_statistics(cut(signal, size, stride), notes)
    np.testing.assert_allclose((mean - clean[0]) / clean[1], 0, atol=0.01)
    np.testing.assert_allclose(std, clean[1], rtol=0.01)
    assert f"{glitches[0]:g} in channel 0" in notes[0]


@CUTS
@pytest.mark.parametrize(("level", "flicker", "right"), [(9.81, 9.82, 1), (0, 1, 1), (0, 90, 90)])
def test_a_constant_that_flickers_once_cannot_swamp_the_rest(size, stride, level, flicker, right):
    signal = noise(320, 2)
    signal[:, 1] = level
    signal[150, 1] = flicker
    mean, std = channel_statistics(cut(signal, size, stride), [])
    assert (mean[1], std[1]) == (np.float32(level), right)


@CUTS
def test_heavy_tails_and_rare_events_keep_the_plain_scaling(size, stride):
    rng = np.random.default_rng(1)
    rows = np.arange(3000)
    knocks = rng.normal(0, 0.01, 3000) + 5 * (rows % 301 == 150)
    fall = rng.normal(0, 0.01, 3000) + 8 * np.exp(-(((rows - 900) / 4) ** 2))
    tails = rng.standard_t(2, 3000), rng.lognormal(0, 2, 3000)
    signal = np.column_stack([knocks, fall, *tails, rows % 997 == 500, rows % 2])
    x, notes = cut(signal, size, stride), []
    np.testing.assert_allclose(channel_statistics(x, notes), plain(x), rtol=1e-12)
    assert notes == []


@pytest.mark.slow
def test_real_recordings_keep_the_plain_scaling():
    x = np.load(needs.shared("data/uci_har.npz"))["x_train"]
    for part in (x, *np.array_split(x, 100)):
        np.testing.assert_allclose(channel_statistics(part, []), plain(part), rtol=1e-9)


def test_train_scales_readings_and_targets_without_their_glitches(user):
    rows = noise(100, 3) * [1, 1, 20] + [0, 5, 800]
    rows[10, 0], rows[20, 2] = 32767, -9999
    user.write("oven.csv", rows, "a,b,heat")
    Path("r.toml").write_text('input_shape = [2]\nlayers = [{ type = "Linear", args = [2, 1] }]')
    user.json("train r.toml oven.csv --label heat --loss mse --lr 0 --epochs 1 --validation 0")
    assert "32767 in channel 0" in user.err and "-9999 in target 0" in user.err
    model = pg.load("model.safetensors")
    a, heat = np.delete(rows[:, 0], 10), np.delete(rows[:, 2], 20)
    assert np.array(model.standardization)[:, 0] == pytest.approx([a.mean(), a.std()])
    assert np.ravel(model.target_standardization) == pytest.approx([heat.mean(), heat.std()])
