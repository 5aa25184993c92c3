"""BandPowers against NumPy's transform in float64."""

import copy

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import assert_close, random_job, run_on_cortex_m4, sizes_of


def features(x, bands=3):
    model = pg.Sequential(L.BandPowers(bands), input_shape=x.shape[1:])
    return model.predict(x).reshape(*x.shape[:2], 1 + bands)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def assert_like_numpy(x, starts):
    x = x.astype(np.float32).astype(np.float64)
    length, mean = x.shape[-1], x.mean(-1, keepdims=True)
    size = length + length % 2
    window = np.hanning(size + 1)[size - length : -1]
    power = 2 * np.abs(np.fft.rfft((x - mean) * window, size)) ** 2 / (3 / 8 * size**2)
    got = features(x, len(starts))
    np.testing.assert_allclose(got[..., :1], mean, rtol=2e-7, atol=1e-6 * x.std())
    np.testing.assert_allclose(got[..., 1:], np.log(np.add.reduceat(power, starts, -1)), atol=2e-4)


@pytest.mark.parametrize(
    ("length", "starts"),
    [
        (128, [1, 4, 16]),
        (100, [1, 4, 14]),
        (125, [1, 4, 16]),
        (200, [1, 5, 22]),
        (202, [1, 10]),  # twice a prime
        (64, [1, 2, 3, 4, 6, 9, 13, 21]),
        (6, [1, 2, 3]),
        (7, [1, 2, 3]),
        (2, [1]),
    ],
)
def test_any_length_transforms_as_in_numpy(length, starts):
    assert_like_numpy(noise(4, 3, length), starts)


@pytest.mark.parametrize(
    ("offset", "ripple"), [(0, 1e-4), (0, 1e-9), (0, 32767), (1000, 1), (32760, 1), (9.81, 1e-4)]
)
def test_no_scale_or_offset_loses_the_signal(offset, ripple):
    assert_like_numpy(offset + ripple * noise(4, 2, 125), [1, 4, 16])


@pytest.mark.parametrize("length", [100, 125, 128])
def test_constant_channels_all_have_the_least_power(length):
    levels = np.float32([0, 0.1, -9.81, 32767, 1e-4])
    got = features(np.tile(levels[:, None], (1, 1, length)))[0]
    assert np.array_equal(got[:, 0], levels)
    np.testing.assert_allclose(got[:, 1:], np.log(1e-30))


def test_a_sine_has_its_variance_in_one_band_and_rounding_decides_no_other():
    x = 5 + 3 * np.sin(2 * np.pi * 8 * np.arange(128) / 128)
    expected = [5, *np.log([4.5e-12, 4.5, 4.5e-12])]
    np.testing.assert_allclose(features(x[None, None])[0, 0], expected, atol=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.BandPowers(0), "bands"),
        (lambda: L.BandPowers(33), "bands"),
        (lambda: features(noise(1, 128, 3)), "at least 6 readings"),
        (lambda: pg.Sequential(L.BandPowers(), input_shape=(128,)), "channels, time"),
    ],
)
def test_misuse_is_refused(make, message):
    with pytest.raises(pg.PackgradError, match=message):
        make()


def classifier(x):
    model = pg.Sequential(L.BandPowers(), L.Linear(12, 2), input_shape=x.shape[1:])
    raw = model.features(x)
    return model.standardize(raw.mean(0), raw.std(0))


def test_each_feature_is_standardized_by_itself(tmp_path):
    x = 1000 + 30 * noise(20, 3, 50)
    classifier(x).save(tmp_path / "m")
    scaled = pg.load(tmp_path / "m")[:1].predict(x)
    np.testing.assert_allclose([scaled.mean(0), scaled.std(0) - 1], 0, atol=1e-3)


@pytest.mark.slow
def test_c_agrees_with_python_on_large_and_constant_channels(tmp_path):
    model = pg.Sequential(L.BandPowers(), L.Linear(12, 2), input_shape=(3, 125))
    trainer, start = pg.Trainer(model, pg.SGD(1e-7), "mse"), model.state_dict()
    job = random_job(model)
    job.x[:] = job.x * [[1], [1e-4], [0]] + [[1000], [0], [0.1]]
    assert_close(job.in_c(copy.deepcopy(trainer), tmp_path), job.in_python(trainer), start, False)


@pytest.mark.slow
@pytest.mark.parametrize("interleaved", [False, True])
def test_firmware_holds_one_channel_at_a_time(interleaved, tmp_path):
    trainer = pg.Trainer(classifier(300 * noise(20, 3, 200)), pg.SGD(0.05))
    pg.export_c(copy.deepcopy(trainer), tmp_path, input="int16", interleaved=interleaved)
    assert "passed" in run_on_cortex_m4(tmp_path, tmp_path / "example/main.c")
    assert sum(sizes_of(tmp_path / "library.o")[1:]) - 512 <= trainer.memory.ram < 3072
