"""The integer front end against pymicro-features, and MLPerf's MFCCs against NumPy and SciPy."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.needs import shared
from support.sound import chirps, micro_features, mlperf_features, spoken_clips

TIME = np.arange(8000)
EXTREMES = {
    "silence": 0 * TIME,
    "the least noise": np.random.default_rng(0).integers(-1, 2, TIME.size),
    "the highest reading": 0 * TIME + 32767,
    "the lowest reading": 0 * TIME - 32768,
    "a full square wave": np.where(TIME % 8 < 4, 32767, -32768),
    "full noise": np.random.default_rng(0).choice([-32768, 32767], TIME.size),
    "a bang after silence": np.where(TIME > 6000, 32767 * np.sin(TIME), 0).astype(int),
    "a chirp": chirps(1, TIME.size).ravel(),
}


def features(layer, clip):
    return pg.Sequential(layer, input_shape=(1, clip.size)).predict(clip.reshape(1, 1, -1))[0]


@pytest.mark.parametrize("name", EXTREMES)
def test_the_front_end_equals_pymicro_features(name):
    clip = EXTREMES[name]
    np.testing.assert_array_equal(features(L.MicroFrontend(), clip), micro_features(clip))


@pytest.mark.slow
def test_the_front_end_equals_pymicro_features_on_speech():
    stored = dict(np.load(shared("data/wake_words_features.npz")))
    expected = np.split(stored["features"], stored["offsets"][1:-1], axis=1)
    places = np.load(shared("data/wake_words_audio.npz"))["clip"]
    for clip, place in zip(spoken_clips(), places, strict=True):
        got = features(L.MicroFrontend(), clip)
        np.testing.assert_array_equal(got, expected[place] * 0.0390625)


def test_a_longer_step_takes_other_frames_and_does_the_same_to_them():
    """Where sound repeats every 160 samples, the frames are the same at either step."""
    clip = np.tile(chirps(1, 160).ravel(), 60)
    got = features(L.MicroFrontend(step_ms=20), clip)
    np.testing.assert_array_equal(got, micro_features(clip)[:, : got.shape[1]])
    click = np.where(TIME == 5 * 320 + 240, 9000, 0)
    assert features(L.MicroFrontend(step_ms=20), click).any(0).nonzero()[0].tolist() == [5]


def test_sound_is_rounded_and_clipped_to_16_bits():
    clip = np.random.default_rng(0).normal(size=2000) * np.geomspace(1, 1e6, 2000)
    whole = np.rint(clip).clip(-32768, 32767)
    assert np.array_equal(features(L.MicroFrontend(), clip), features(L.MicroFrontend(), whole))


def test_each_clip_starts_with_no_noise():
    clips = chirps(3, 2000)
    together = pg.Sequential(L.MicroFrontend(), input_shape=(1, 2000)).predict(clips)
    assert np.array_equal(together, [features(L.MicroFrontend(), clip) for clip in clips])


def test_on_a_grid_it_gives_the_nearest_codes_and_holds_no_floats():
    clips, grid = chirps(3, 16000), "asym:8@0.09,-3"
    plain = pg.Sequential(L.MicroFrontend(), input_shape=(1, 16000))
    model = pg.Sequential(L.MicroFrontend().set_precision(wires=grid), input_shape=(1, 16000))
    assert np.array_equal(model.predict(clips), pg.quantize(plain.predict(clips), grid).numpy())
    rest = L.MaxPool1d(98).set_precision(wires=grid, arithmetic="int8"), L.Linear(1, 1)
    trainer = pg.Trainer(pg.Sequential(*model, *rest, input_shape=(1, 16000)), pg.SGD(0.1), "mse")
    assert trainer.memory.ram < 2 * 40 * 98


def test_the_mfccs_are_mlperfs():
    for clip in chirps(3, 4000):
        for x in (clip, clip / 32768, np.minimum(clip, 900), -np.abs(clip / 2) - 5):
            np.testing.assert_allclose(features(L.MLPerfMFCC(), x), mlperf_features(x), atol=2e-3)


def test_the_mfccs_of_silence_are_finite():
    got = features(L.MLPerfMFCC(), np.zeros(480))[:, 0]
    np.testing.assert_allclose(got, [np.sqrt(80) * np.log(1e-6), *[0] * 9], atol=1e-4)


@pytest.mark.parametrize("kind", [L.MicroFrontend, L.MLPerfMFCC])
def test_misuse_is_refused(kind):
    for shape in ((1, 479), (2, 800), (800,)):
        with pytest.raises(pg.ShapeError, match="one channel of sound"):
            pg.Sequential(kind(), input_shape=shape)
    model = pg.Sequential(L.Conv1d(1, 1, 1), kind(), L.Linear(1, 1), input_shape=(1, 480))
    with pytest.raises(pg.CapabilityError, match="passes no gradient back; freeze"):
        pg.Trainer(model, pg.SGD(0.1), "mse")


@pytest.mark.parametrize("wires", ["float32", "asym:8@0.1,0"])
@pytest.mark.parametrize("hop", [160, 480, 1600])
def test_the_noise_lasts_as_long_as_a_stream(hop, wires):
    sound = chirps(1, 16000).ravel()
    whole = features(L.MicroFrontend().set_precision(wires=wires), sound)
    model = pg.Sequential(L.MicroFrontend().set_precision(wires=wires), input_shape=(1, 2080))
    ends = [(end - 480) // 160 + 1 for end in range(hop, 16001, hop) if end >= 2080]
    stream = pg.Stream(model, hop)
    for _ in range(2):
        got = np.concatenate([stream.push(part) for part in np.array_split(sound, 7)])
        np.testing.assert_array_equal(got, [whole[:, end - 11 : end] for end in ends])
        stream.clear()


def test_a_stream_finds_each_windows_own_maximum():
    sound, model = chirps(1, 3200).ravel(), pg.Sequential(L.MLPerfMFCC(), input_shape=(1, 960))
    windows = np.lib.stride_tricks.sliding_window_view(sound, 960)[::320, None]
    assert np.array_equal(pg.Stream(model, 320).push(sound), model.predict(windows))
