import ctypes

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import run_on_host
from support.loaded_firmware import BAD_ARGUMENT, DIVERGED, OK, Firmware
from support.prototype_rule import bare_classifier, blobs, squared_distances

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
Y = np.arange(120) % 3
X = np.round(20 * RNG.standard_normal((120, 2, 24)) + 15 * Y[:, None, None]).astype(np.float32)


def classifier(channels=4):
    layers = L.Conv1d(2, channels, 3), L.ReLU(), L.Flatten(), L.Linear(22 * channels, 3)
    return pg.Sequential(*layers, input_shape=(2, 24)).standardize([15, 15], [23, 23])


def tightest(model):
    with pytest.raises(pg.BudgetError) as caught:
        pg.Teachable(model, X, Y, budget=0)
    return pg.Teachable(model, X, Y, budget=caught.value.least)


BANDS = pg.Sequential(L.BandPowers(), input_shape=(2, 24))
LEARNERS = {
    "float": lambda: pg.Teachable(classifier(), X, Y, spare=1),
    "packed": lambda: tightest(classifier().set_precision(weights="sym:4/16")),
    "int8": lambda: pg.Teachable(pg.to_int8(classifier(), X), X, Y),
    "projected": lambda: pg.Teachable(pg.to_int8(classifier(12), X), X, Y),
    "fitted": lambda: pg.Detector(BANDS, X),
    "blank": lambda: pg.Detector(BANDS),
}


class Device(Firmware):
    def teach(self, x, y):
        lessons = zip(np.ascontiguousarray(x), y.tolist(), strict=True)
        return {self.c.packgrad_teach(sample.ctypes, label) for sample, label in lessons}

    def ask(self, call, x, size):
        out = np.zeros((len(x), size), np.float32)
        assert {call(a.ctypes, b.ctypes) for a, b in zip(x, out, strict=True)} == {OK}
        return out


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_as_python_does(name, tmp_path):
    learner = LEARNERS[name]()
    exported, device = learner.copy(), Device(learner, tmp_path, input="int16")
    labelled, x = isinstance(learner, pg.Teachable), X + 5
    device.c.packgrad_threshold.restype = ctypes.c_float
    assert device.c.packgrad_is_ready() == (name == "fitted")
    assert not any(hasattr(device.c, f"packgrad_{call}") for call in ("learn", "backward", "step"))

    learner.teach(*(x, Y)[: 1 + labelled])
    assert device.teach(np.int16(x), Y * labelled) == {OK} and device.c.packgrad_is_ready()
    scores = device.ask(device.c.packgrad_score, np.int16(X), 1)[:, 0]
    np.testing.assert_allclose(scores, learner.score(X), 1e-3)
    assert device.c.packgrad_threshold() == pytest.approx(learner.threshold, 1e-3)

    pg.import_c(exported, device.blob())
    np.testing.assert_allclose(exported.score(X), scores, 1e-4)
    assert exported.snapshot().samples == len(x)
    header = (tmp_path / "packgrad_model.h").read_text()
    assert f"PACKGRAD_RAM_BYTES {learner.memory.ram}\n" in header
    assert "self-check passed" in run_on_host(tmp_path, tmp_path / "example/main.c")


@pytest.mark.parametrize("name", ["float", "blank"])
def test_a_bad_lesson_changes_nothing_and_a_reset_forgets_all(name, tmp_path):
    device = Device(LEARNERS[name](), tmp_path)
    fresh = device.blob()
    device.teach(X[:5], 0 * Y[:5])
    before = device.blob()
    assert device.teach(X[:2], np.array([-1, 4])) == {BAD_ARGUMENT}
    assert device.teach(X[:1] * np.nan, Y[:1]) == {BAD_ARGUMENT}
    assert device.teach(X[:1] + np.float32(1e36), Y[:1]) == {DIVERGED}
    assert device.c.packgrad_teach(None, 0) == BAD_ARGUMENT and device.blob() == before != fresh
    device.c.packgrad_reset()
    assert device.blob() == fresh


def test_both_follow_the_rule_after_100_000_lessons_in_either_order(tmp_path):
    factory, (x, y) = blobs(500, 24, 4), blobs(100_000, 24, 4, seed=1, shift=0.5)
    exported, test = pg.Teachable(bare_classifier(24, 4), *factory), blobs(50, 24, 4, seed=2)[0]
    expected, device = squared_distances(factory, (x, y), test, 4), Device(exported, tmp_path)
    for order in (slice(None), slice(None, None, -1)):
        (learner := exported.copy()).teach(x[order], y[order])
        device.c.packgrad_reset()
        assert device.teach(x[order], y[order]) == {OK}
        outputs = device.ask(device.c.packgrad_predict, test, 4)
        np.testing.assert_allclose(outputs, learner.predict(test), 1e-4)
        np.testing.assert_allclose(-2 * outputs, expected, 0.005)
