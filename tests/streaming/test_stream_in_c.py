import ctypes
from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad.export.measuring import measure, typical_sample
from packgrad.workloads import har
from support.firmware import run_on_host
from support.loaded_firmware import BAD_ARGUMENT, NOT_YET, OK, Firmware
from support.needs import program
from support.streams import assert_same, keywords, random_case, rows_for, small_model, windows_of

pytestmark = pytest.mark.slow
NEWEST = None


def pushed_in_c(learner, hop, rows, folder, **options):
    pg.export_c(learner, folder, hop=hop, **options)
    rows.tofile(folder / "rows.bin")
    run_on_host(folder, Path(__file__).with_name("push.c"))
    return np.fromfile(folder / "outputs.bin", np.float32)


@pytest.mark.parametrize("seed", range(8))
def test_random_models_give_the_windows_outputs_under_sanitizers(seed, tmp_path):
    model, hop, rows = random_case(seed, int8 := seed % 2 == 1)
    learner = pg.Trainer(model, pg.SGD(0.01), loss="mse") if seed % 4 > 1 else model
    expected = model.predict(windows_of(model, rows, hop)).ravel()
    assert_same(pushed_in_c(learner, hop, rows, tmp_path), expected, exactly=int8)


def test_a_detector_scores_whole_readings_within_its_least_budget(tmp_path):
    model = small_model()[:-1]
    rows = (rows_for(model, 120) * 9).astype(np.int16)
    windows = windows_of(model, rows, 4)
    detector = pg.Detector(model, windows)
    with pytest.raises(pg.BudgetError, match="the stream needs at least") as refusal:
        pg.export_c(detector.within(tightest(detector)), tmp_path, hop=4)
    detector = detector.within(refusal.value.least)
    scores = pushed_in_c(detector, 4, rows, tmp_path, input="int16", interleaved=True)
    np.testing.assert_allclose(scores, detector.score(windows), rtol=1e-3)
    ram = pg.Stream(detector, 4).memory.ram
    assert ram <= detector.budget
    assert f"PACKGRAD_RAM_BYTES {ram}\n" in (tmp_path / "packgrad_model.h").read_text()


def tightest(learner):
    with pytest.raises(pg.BudgetError) as refusal:
        learner.within(0)
    return refusal.value.least


class Pair:
    """Firmware that streams, and firmware that is given the windows."""

    def __init__(self, learner, hop, folder):
        self.streaming = Firmware(learner, folder / "streaming", hop=hop)
        self.plain = Firmware(learner, folder / "plain")
        self.model, self.hop = learner.model, hop
        self.rows, self.at = rows_for(self.model, 40 * max(self.model.input_shape)), 0

    def push(self):
        self.out = np.zeros(self.model.output_shape, np.float32)
        self.at += self.hop
        return self.streaming.c.packgrad_push(
            self.rows[self.at - self.hop :].ctypes, self.out.ctypes
        )

    def fill(self):
        length = max(self.model.input_shape)
        assert {self.push() for _ in range(-(-length // self.hop) - 1)} == {NOT_YET}
        self.check(1)

    def check(self, pushes=3):
        for _ in range(pushes):
            assert self.push() == OK
            expected = np.zeros_like(self.out)
            assert self.plain.c.packgrad_predict(self.window.ctypes, expected.ctypes) == OK
            np.testing.assert_array_equal(self.out, expected)

    @property
    def window(self):
        return windows_of(self.model, self.rows[: self.at], self.hop)[-1].copy()

    def call(self, name, *arguments):
        assert getattr(self.streaming.c, name)(NEWEST, *arguments) == OK
        assert getattr(self.plain.c, name)(self.window.ctypes, *arguments) == OK
        assert self.streaming.blob() == self.plain.blob()


@pytest.mark.parametrize("case", ["all trains", "int8 sound with replay"])
def test_learning_the_newest_window_is_learning_that_window(case, tmp_path):
    if case == "all trains":
        pair = Pair(pg.Trainer(small_model(), pg.SGD(0.1, 0.9)), 4, tmp_path)
    else:
        model = small_model(sound=True)
        model = pg.to_int8(model, windows_of(model, rows_for(model, 2000), 16))
        model[:-1].freeze()
        pair = Pair(pg.Trainer(model, pg.SGD(0.1), replay=pg.Replay(2)), 16, tmp_path)
    target, both = np.float32([0, 1, 0]), (pair.streaming, pair.plain)
    lesson = target.ctypes, ctypes.c_float(0.1), None
    assert pair.streaming.c.packgrad_learn(NEWEST, *lesson) == NOT_YET
    assert pair.plain.c.packgrad_learn(NEWEST, *lesson) == BAD_ARGUMENT
    pair.fill()
    for _ in range(3):
        pair.call("packgrad_learn", *lesson)
        pair.check()
    if case != "all trains":
        pair.call("packgrad_remember", target.ctypes)

    learned = pair.plain.blob()
    for firmware in both:
        firmware.c.packgrad_reset()
    pair.check()
    assert [firmware.restore(learned) for firmware in both] == [OK, OK]
    pair.check()
    other = np.ones(pair.model.input_shape, np.float32)
    assert pair.streaming.c.packgrad_predict(other.ctypes, pair.out.ctypes) == OK
    pair.check(30)


def test_a_lesson_a_bad_reading_and_a_gap_leave_later_windows_right(tmp_path):
    model = small_model()
    windows = windows_of(model, rows_for(model, 200), 4)
    pair = Pair(pg.Teachable(model, windows, np.arange(len(windows)) % 3), 4, tmp_path)
    pair.fill()
    pair.call("packgrad_teach", 2)
    pair.check()
    pair.rows[pair.at + 1, 1] = np.nan
    assert pair.push() == BAD_ARGUMENT
    assert pair.streaming.c.packgrad_teach(NEWEST, 0) == NOT_YET
    pair.fill()
    pair.at += 20
    pair.streaming.c.packgrad_clear()
    pair.fill()


def costs_of(learner, hop, folder, **options):
    program("qemu-system-arm")
    pg.export_c(learner, folder, hop=hop, **options)
    return measure(folder, "m4", *typical_sample(learner, **options))


@pytest.mark.parametrize(("plain", "most"), [(False, 9e6), (True, 3.5e6)])
def test_a_second_of_keywords_is_cheap_on_a_cortex_m4(plain, most, tmp_path):
    model = keywords(plain)
    model = pg.to_int8(model, windows_of(model, 300 * rows_for(model, 16000), 2000))
    model[:-1].freeze()
    trainer = pg.Trainer(model, pg.SGD(0.01, 0.9))
    costs = costs_of(trainer, 320, tmp_path, input="int16")
    assert 25 * costs.instructions["push"] <= most
    assert pg.Stream(trainer, 320).memory.ram <= costs.ram < 16_000


def test_a_hop_of_har_takes_a_third_of_a_prediction(tmp_path):
    calls = costs_of(pg.Trainer(har(), pg.SGD(0.01)), 16, tmp_path).instructions
    assert 3 * calls["push"] <= calls["predict"]
