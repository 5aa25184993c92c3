"""With `audio`, a file's model gets from sound the features that its own firmware would."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import run_on_cortex_m4, run_on_host
from support.needs import ROOT, shared
from support.sound import chirps, micro_features, mlperf_features, spoken_clips
from support.tflite_files import Net, run_micro

pytest.importorskip("tflite")

SHIPPED = {
    "microwakeword": "okay_nabu_streaming_int8",
    "micro_speech": "micro_speech_int8",
    "mlperf_kws": "mlperf_kws_int8",
}


def dense_file(folder, shape, dtype="float32", grid=None):
    net = Net(shape, dtype)
    if grid:
        net.input.scales, net.input.zero = [grid[0]], grid[1]
    net.dense(net.reshape(net.input, 1, int(np.prod(shape))), 3)
    return net.save(folder)


def frames_of(layer, clips):
    return pg.Sequential(layer, input_shape=clips.shape[1:]).predict(clips).swapaxes(1, 2)


def spoken_seconds(samples, count):
    """From every few clips, the part around the loudest reading."""
    clips = [np.pad(clip, samples) for clip in spoken_clips()[:: 240 // count]]
    return np.array([[clip[clip.argmax() - samples // 2 :][:samples]] for clip in clips])


def micro_speech_codes(clips):
    """As its firmware finds them."""
    whole = frames_of(L.MicroFrontend(20, scale=1), clips).astype(int)
    return ((whole * 256 + 333) // 666 - 128).clip(-128, 127).reshape(len(clips), -1)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("audio", "shape", "samples", "front"),
    [
        ("microwakeword", (7, 40), 1440, L.MicroFrontend),
        ("micro_speech", (5 * 40,), 1920, lambda: L.MicroFrontend(20)),
        ("mlperf_kws", (6, 10, 1), 2240, L.MLPerfMFCC),
    ],
)
def test_the_model_takes_sound(audio, shape, samples, front, dtype, tmp_path):
    path, clips = dense_file(tmp_path, shape, dtype), chirps(3, samples)
    model = pg.from_tflite(path, audio=audio)
    assert (model.input_shape, model.facts.sample_rate) == ((1, samples), 16000)
    expected = pg.from_tflite(path).predict(frames_of(front(), clips).reshape(-1, *shape))
    np.testing.assert_allclose(model.predict(clips), expected, rtol=1e-5, atol=1e-5)
    model.save(tmp_path / "saved")
    assert np.array_equal(pg.load(tmp_path / "saved").predict(clips), model.predict(clips))


@pytest.mark.parametrize("scale", [0.1017157, 26 / 255])
def test_micro_speech_gets_the_codes_of_its_firmware(scale, tmp_path):
    path, clips = dense_file(tmp_path, (49 * 40,), "int8", (scale, -128)), chirps(3, 16000)
    got = pg.from_tflite(path, audio="micro_speech")[:1].predict(clips).swapaxes(1, 2)
    assert np.array_equal(np.rint(got / scale).reshape(3, -1) - 128, micro_speech_codes(clips))


@pytest.mark.parametrize(("frames", "step"), [(1, 320), (3, 160)])
def test_a_streaming_file_has_its_hop_in_samples(frames, step, tmp_path):
    net = Net((frames, 40), "int8")
    net.dense(net.remember(net.input, 6), 2)
    model = pg.from_tflite(net.save(tmp_path), audio="microwakeword")
    assert model.facts.hop == frames * step
    assert model[:1].output_shape == (40, frames + 6)


def test_other_features_are_refused(tmp_path):
    path = dense_file(tmp_path, (40, 10, 1))
    with pytest.raises(pg.PackgradError, match=r"frames of 40 features.*\(1, 40, 10, 1\)"):
        pg.from_tflite(path, audio="micro_speech")
    with pytest.raises(pg.PackgradError, match="microwakeword"):
        pg.from_tflite(path, audio="mfcc")


@pytest.mark.parametrize("audio", ["micro_speech", "mlperf_kws"])
def test_shipped_spotters_answer_speech_as_on_their_own_features(audio):
    path, clips = shared(f"models/{SHIPPED[audio]}.tflite"), spoken_seconds(16000, 12)
    if audio == "micro_speech":
        codes = micro_speech_codes(clips)
    else:
        real = np.array([mlperf_features(clip).T[..., None] for clip in clips])
        codes = (np.rint(real / 0.5847029) + 83).clip(-128, 127)
    _, expected = run_micro(path.read_bytes(), len(clips), codes=codes.astype(np.int8))
    got = pg.from_tflite(path, audio=audio).predict(clips)
    # The file rounds its probabilities to 256ths.
    np.testing.assert_allclose(got, expected, atol=1 / 256)


def test_a_shipped_wake_word_gets_the_features_of_its_training():
    path, clips = shared(f"models/{SHIPPED['microwakeword']}.tflite"), spoken_seconds(27520, 3)
    expected = pg.from_tflite(path).predict([micro_features(clip).T for clip in clips])
    assert np.array_equal(pg.from_tflite(path, audio="microwakeword").predict(clips), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("audio", "run"),
    [
        ("micro_speech", run_on_host),
        ("micro_speech", run_on_cortex_m4),
        ("mlperf_kws", run_on_host),
    ],
)
def test_firmware_takes_16_bit_sound(audio, run, tmp_path):
    model = pg.from_tflite(shared(f"models/{SHIPPED[audio]}.tflite"), audio=audio)
    model[:-2].freeze()
    clips = spoken_seconds(16000, 4)
    trainer = pg.Trainer(model, pg.SGD(0.001))
    pg.export_c(trainer, tmp_path, input="int16", samples=(clips, [0, 1, 2, 3]))
    assert "passed" in run(tmp_path, tmp_path / "example/main.c")


@pytest.mark.slow
def test_firmware_that_listens_keeps_the_noise_from_push_to_push(tmp_path):
    net, sound = Net((3, 40), "int8"), chirps(1, 40 * 480).ravel()
    net.input.scales, net.input.zero = [26 / 255], -128
    net.dense(net.remember(net.input, 7), 4)
    path = net.save(tmp_path)
    windows = np.lib.stride_tricks.sliding_window_view(micro_features(sound), 10, axis=1).T[:, ::3]
    expected = pg.from_tflite(path).predict(windows.swapaxes(0, 1))
    pg.export_c(pg.from_tflite(path, audio="microwakeword"), tmp_path / "c", hop=480, input="int16")
    sound.tofile(tmp_path / "c/rows.bin")
    run_on_host(tmp_path / "c", ROOT / "tests/streaming/push.c")
    assert np.array_equal(np.fromfile(tmp_path / "c/outputs.bin", np.float32), expected.ravel())
