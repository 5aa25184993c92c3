"""LogMel against librosa and NumPy, and the standardization of its features."""

import copy
import re

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.export.measuring import measure
from support.firmware import run_on_cortex_m4, sizes_of
from support.needs import program

RNG = np.random.default_rng(0)
TIME = np.arange(4000)
CLIPS = np.rint(RNG.normal(0, 300, (12, 1, 4000)) + 2000 * np.sin(TIME * RNG.random((12, 1, 1))))
CLIPS[0, 0, 1500:] = 0
LABELS = np.arange(12) % 3


def features(layer, x=CLIPS):
    return pg.Sequential(layer, input_shape=x.shape[1:]).predict(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((8000, 256, 96, 16), {}),
        ((16000, 400, 160, 40), {"f_min": 20, "f_max": 7600, "center": False}),
        ((16000, 512, 320, 40), {"win_length": 481, "htk": True, "norm": None, "eps": 1e3}),
        ((44100, 2 * 3 * 7 * 11, 1000, 10), {"f_min": 1200, "top_db": None}),
    ],
)
def test_it_agrees_with_librosa(sizes, options):
    librosa = pytest.importorskip("librosa")
    theirs = dict(zip(("sr", "n_fft", "hop_length", "n_mels"), sizes, strict=True))
    theirs |= {name.replace("f_", "f"): value for name, value in options.items()}
    eps, top_db = theirs.pop("eps", 1e-6), theirs.pop("top_db", 80)
    for x in (CLIPS, CLIPS / 32768):
        powers = librosa.feature.melspectrogram(y=x[:, 0], **theirs) + eps
        expected = (
            np.array([librosa.power_to_db(p, top_db=top_db) for p in powers]) * np.log(10) / 10
        )
        np.testing.assert_allclose(features(L.LogMel(*sizes, **options), x), expected, atol=1e-3)


@pytest.mark.parametrize("n_fft", [4, 6, 18, 32, 64, 70, 106, 400])
def test_every_even_length_transforms_as_in_numpy(n_fft):
    frames = np.lib.stride_tricks.sliding_window_view(CLIPS[1:3, 0], n_fft, axis=1)[:, ::700]
    power = np.abs(np.fft.rfft(frames * np.hanning(n_fft + 1)[:-1])) ** 2
    # Below 1 kHz the bands are evenly spaced in hertz, so with these each is one bin.
    layer = L.LogMel(2000, n_fft, 700, n_fft // 2 - 1, center=False, norm=None)
    got = np.exp(features(layer, CLIPS[1:3]).swapaxes(1, 2))
    np.testing.assert_allclose(got, power[..., 1:-1], rtol=1e-4, atol=1e-4 * power.max())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.LogMel(8000, 255, 96, 16), "even"),
        (lambda: L.LogMel(8000, 256, 96, 16, f_max=5000), "f_max"),
        (lambda: L.LogMel(8000, 256, 96, 16, f_min=900, f_max=900), "above f_min"),
        (lambda: features(L.LogMel(8000, 256, 96, 16), CLIPS.reshape(6, 2, -1)), "one channel"),
        (lambda: features(L.LogMel(8000, 4096, 96, 16, center=False)), "at least"),
    ],
)
def test_misuse_is_refused(make, message):
    with pytest.raises(pg.PackgradError, match=message):
        make()


def spotter():
    body = L.Conv1d(8, 6, 3), L.ReLU(), L.AdaptiveAvgPool1d(1), L.Flatten(), L.Linear(6, 3)
    model = pg.Sequential(L.LogMel(8000, 128, 200, 8), *body, input_shape=(1, 4000))
    raw = model.features(CLIPS)
    return model.standardize(raw.mean((0, 2)), raw.std((0, 2)))


def test_standardization_applies_to_the_features(tmp_path):
    model = spotter()
    raw = features(L.LogMel(8000, 128, 200, 8))
    scaled = (raw - raw.mean((0, 2), keepdims=True)) / raw.std((0, 2), keepdims=True)
    np.testing.assert_allclose(model[:1].predict(CLIPS), scaled, atol=1e-5)
    assert np.array_equal(model.features(CLIPS), raw)
    rest = model[1:].copy()
    pg.Trainer(rest, pg.SGD(0.1)).fit(scaled, LABELS, 3)
    pg.Trainer(model, pg.SGD(0.1)).fit(CLIPS, LABELS, 3)
    model.save(tmp_path / "m")
    expected = rest.predict(scaled)
    for same in (model, pg.load(tmp_path / "m"), pg.Sequential(*model, input_shape=(1, 4000))):
        np.testing.assert_allclose(same.predict(CLIPS), expected, atol=1e-5)
    np.testing.assert_allclose(pg.to_int8(model, CLIPS).predict(CLIPS), expected, atol=0.03)
    torch = pytest.importorskip("torch")
    outputs = pg.to_torch(model)(torch.tensor(CLIPS).float()).detach()
    np.testing.assert_allclose(outputs, expected, atol=1e-4)


def test_an_autoencoder_reconstructs_the_features():
    model = pg.Sequential(*spotter()[:2], L.ConvTranspose1d(6, 8, 3), input_shape=(1, 4000))
    errors = (model.predict(CLIPS) - model[:1].predict(CLIPS)) ** 2
    scores = pg.Trainer(model, pg.SGD(0), "reconstruction").score(CLIPS)
    np.testing.assert_allclose(scores, errors.mean((1, 2)), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("input", ["float32", "int16"])
@pytest.mark.parametrize("int8", [False, True])
def test_firmware_never_holds_the_clip_in_float(input, int8, tmp_path):
    model = pg.to_int8(spotter(), CLIPS) if int8 else spotter()
    model[:5].freeze()
    trainer = pg.Trainer(model, pg.SGD(0.05), replay=pg.Replay(2))
    pg.export_c(copy.deepcopy(trainer), tmp_path, input=input)
    assert "passed" in run_on_cortex_m4(tmp_path, tmp_path / "example/main.c")
    assert sum(sizes_of(tmp_path / "library.o")[1:]) - 512 <= trainer.memory.ram < 4000


def test_the_logarithm_is_right_at_every_size():
    x = np.zeros((400, 1, 4), np.float32)
    x[:, 0, 2] = np.geomspace(1e-12, 1e18, 400)  # where the window is 1
    layer = L.LogMel(2000, 4, 1, 1, eps=1e-30, center=False, norm=None)
    expected = np.log(x[:, 0, 2].astype(float) ** 2 + 1e-30)
    np.testing.assert_allclose(features(layer, x).ravel(), expected, rtol=3e-7, atol=3e-7)


def test_memory_counts_the_tables_that_firmware_holds_once(tmp_path):
    trainer = pg.Trainer(spotter(), pg.SGD(0.05), replay=pg.Replay(2))
    pg.export_c(trainer, tmp_path)
    source = "".join(path.read_text() for path in tmp_path.rglob("*.[ch]"))
    tables = re.findall(r"pg_table_\d+\[\] = {([^}]*)}", source)
    assert len(tables) == 4
    assert trainer.memory.tables == 4 * sum(table.count(",") + 1 for table in tables)
    assert not re.search(r"\b(cosf|sinf)\(", source)


@pytest.mark.slow
def test_a_frame_of_256_takes_at_most_17000_instructions(tmp_path):
    front = L.LogMel(8000, 256, 160, 24, center=False)
    layers = front, L.AdaptiveAvgPool1d(1), L.Flatten(), L.Linear(24, 2)
    model = pg.Sequential(*layers, input_shape=(1, 4000))
    pg.export_c(pg.Trainer(model, pg.SGD(0.1)), tmp_path, input="int16")
    program("qemu-system-arm")
    costs = measure(tmp_path, "m4", CLIPS[1], [1, 0])
    np.testing.assert_allclose(costs.output, model.predict(CLIPS[1:2])[0], rtol=1e-5)
    assert costs.instructions["predict"] <= 17_000 * front.output_shape((1, 4000))[1]
