"""The log of lessons outlives power cuts, failed reads and new models."""

import ctypes
from itertools import count, product

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.data.lessons import read_log
from support.firmware import CORTEX_M4, SANITIZED, STRICT, run
from support.flash import NOTHING_STORED, UNREADABLE, Flash
from support.lessons import LOG_FULL, WRONG_LOG, LoggingDevice, Teacher, dump
from support.loaded_firmware import BAD_ARGUMENT, IO_FAILED, OK
from support.needs import ROOT, program

pytestmark = pytest.mark.slow

CLASSES = ["walk", "grüßen", "spare 1"]
X = np.random.default_rng(0).integers(-100, 100, (40, 2, 5)).astype(np.float32)


def trainer(classes=CLASSES, shape=(2, 5), axis=0, rate=50, int8=False):
    model = pg.Sequential(L.Flatten(), L.Linear(np.prod(shape), len(classes)), input_shape=shape)
    model.classes, model.channel_axis = classes, axis
    model.facts = model.facts.replace(sample_rate=rate)
    if int8:
        model.standardize([5, -20], [50, 70])
        model = pg.to_int8(model, X)
    return pg.Trainer(model, pg.SGD(0.1))


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    updates = {
        "first": (trainer(), "int16", True),
        "float": (trainer(["spare 1", "run", "grüßen", "walk"], (5, 2), axis=1, rate=None),),
        "codes": (trainer(int8=True), "codes", True),
        "bytes": (trainer(["spare 1", "walk"]), "uint8"),
        "longer": (trainer(shape=(5, 2)),),
        "faster": (trainer(rate=100),),
    }
    return {
        name: LoggingDevice(learner, tmp_path_factory.mktemp(name), *options)
        for name, (learner, *options) in updates.items()
    }


def logged(device, samples=X[:3], **settings):
    flash = Flash(**settings)
    for i, x in enumerate(samples):
        assert device.add(flash, x, CLASSES[i % 3]) == OK
    return flash


def lessons(samples, order=(0, 1, 2)):
    return [(CLASSES[i % 3], samples[i].ravel().tolist()) for i in order]


def read(flash, tmp_path):
    (tmp_path / "dump").write_bytes(dump(flash))
    return read_log(str(tmp_path / "dump"))


@pytest.mark.parametrize("chunk", [8, 32])
def test_a_power_cut_at_any_byte_leaves_the_old_log_or_the_new(chunk, tmp_path):
    pg.export_c(trainer(["a", "b"], (2, 20)), tmp_path, input="int16")
    source = ROOT / "tests/export/lesson_cuts.c"
    flags = [*STRICT, *SANITIZED, "-O1", "-I.", f"-DPACKGRAD_STORE_CHUNK={chunk}"]
    run(program("cc"), *flags, source, "-o", "cuts", cwd=tmp_path)
    cuts, slot = map(int, run(tmp_path / "cuts").split())
    kinds_of_flash, renewal, lesson = 6, slot + 2 * max(16, chunk), 128
    assert cuts == kinds_of_flash * (2 * renewal + 3 * lesson + 2 * chunk)


def test_a_new_model_gets_the_lessons_by_name_and_in_its_own_layout(devices):
    flash, turned = logged(devices["first"]), X.swapaxes(1, 2)
    for name, expected in (("first", turned), ("float", turned)):
        assert devices[name].replay(flash) == (OK, {"taught": 3}, lessons(expected))
    flash = logged(devices["float"], turned[:3])
    assert devices["first"].replay(flash) == (OK, {"taught": 3}, lessons(turned))


def test_a_lesson_that_a_model_cannot_take_is_counted_and_kept(devices):
    samples = np.stack([abs(X[0]), abs(X[1]), -abs(X[2]), 200 + abs(X[3])])
    flash = logged(devices["first"], samples)
    before = dump(flash)
    counts = {"taught": 1, "unknown_class": 1, "unsuitable": 2}
    assert devices["bytes"].replay(flash) == (OK, counts, lessons(samples, [0]))
    for name in ("longer", "faster"):
        assert devices[name].replay(flash) == (OK, {"unsuitable": 4}, [])
    assert devices["first"].teach(flash, Teacher(lambda *_: 1)) == (OK, {"unsuitable": 4})
    assert dump(flash) == before
    fractions = logged(devices["float"], X[:3].swapaxes(1, 2) / 8)
    assert devices["first"].replay(fractions) == (OK, {"unsuitable": 3}, [])


def test_codes_keep_their_worth(devices, tmp_path):
    device = devices["codes"]
    codes = np.stack([device.readings_of(x) for x in X[:3]])
    for flash in (logged(devices["first"]), logged(device)):
        assert device.replay(flash) == (OK, {"taught": 3}, lessons(codes))
    worth = device.readings.nearest(X[:3])
    assert 0 < abs(worth - X[:3]).max() < 1
    values = [readings for _, readings in devices["float"].replay(flash)[2]]
    np.testing.assert_allclose(values, worth.swapaxes(1, 2).reshape(3, -1), atol=1e-4)
    in_python = [lesson.x.reshape(2, 5) for lesson in read(flash, tmp_path).lessons]
    np.testing.assert_allclose(in_python, worth, atol=1e-4)
    wild = logged(devices["first"], 30000 * np.sign(X[:1]))
    assert set(device.replay(wild)[2][0][1]) == {-128, 127}


def test_a_full_log_loses_nothing_and_can_strike_out_every_lesson(devices):
    device = devices["first"]
    flash = logged(device, X[:5], size=device.c.lessons_slot_bytes(5))
    before = dump(flash)
    assert device.add(flash, X[5], "walk") == LOG_FULL and dump(flash) == before
    for _ in range(3):
        flash.cut, flash.power = UNREADABLE, 3
        assert device.strike(flash) == IO_FAILED
    flash.power, left = -1, list(range(5))
    assert device.strike(flash, 5) == NOTHING_STORED
    for age in (1, 3, 0, 1, 0):
        assert device.strike(flash, age) == OK
        del left[-1 - age]
        assert device.replay(flash)[2] == lessons(X.swapaxes(1, 2), left)
    assert device.strike(flash) == NOTHING_STORED
    assert device.erase(flash) == OK and device.add(flash, X[0], "walk") == OK


@pytest.mark.parametrize(("hidden", "burst"), [*product([0, 1], [1, 3])])
def test_failed_reads_teach_nothing_wrong_and_lose_nothing(devices, hidden, burst):
    device, turned = devices["first"], X.swapaxes(1, 2)
    start = logged(device, hides_bad_reads=hidden)
    assert device.strike(start, 1) == OK
    calls = {
        (0, 2, 3): lambda flash: device.add(flash, X[3], "walk"),
        (0,): device.strike,
        (0, 2): device.replay,
    }
    for after, call in calls.items():
        for first in count():
            flash = start.copy()
            flash.spoil_reads(first, burst)
            result = call(flash)
            if flash.reads <= first:
                break
            flash.spoil_reads(0, 0)
            status, counts, taught = device.replay(flash)
            assert status == OK and taught in (lessons(turned, after), lessons(turned, (0, 2)))
            assert result != OK or taught == lessons(turned, after)
            if isinstance(result, tuple) and result[0] == OK and "torn" not in result[1]:
                assert result[1:] == (counts, taught)


def test_only_an_erase_destroys_what_the_log_cannot_use(devices):
    device = devices["first"]
    good = dump(logged(device))
    foreign, damaged = Flash((b"", b"PGST" * 40)), Flash((b"", b"\x88" + good[1:]))
    for flash in (foreign, damaged, Flash((b"", good), size=512)):
        before = dump(flash)
        assert device.add(flash, X[0], "walk") == device.strike(flash) == WRONG_LOG
        assert device.replay(flash)[0] == WRONG_LOG and dump(flash) == before
        assert device.erase(flash) == OK and device.replay(flash) == (OK, {}, [])


def test_a_slot_may_grow(devices):
    flash = logged(devices["first"], size=640)
    flash.size = 1024
    assert devices["first"].replay(flash)[:2] == (OK, {"taught": 3})


def test_bad_lessons_and_lost_writes_are_errors(devices):
    device, flash = devices["float"], Flash()
    for value in (np.nan, -np.inf):
        assert device.add(flash, np.full((5, 2), value), "walk") == BAD_ARGUMENT
    for label in (-1, 4):
        assert device.c.lessons_add(ctypes.byref(flash), X.ctypes, label) == BAD_ARGUMENT
    assert dump(flash) == dump(Flash())
    flash = logged(device)
    flash.forgets_writes = 1
    assert device.add(flash, X[0], "walk") == device.strike(flash) == IO_FAILED


def test_python_and_c_agree_on_a_log_that_is_cut_anywhere(devices, tmp_path):
    device = devices["first"]
    start = logged(device)
    calls = (lambda flash: device.add(flash, X[3], "walk"), device.strike, device.erase)
    for call, backwards, power in product(calls, (0, 1), range(0, 1000, 7)):
        flash = start.copy()
        flash.power, flash.erases_backwards = power, backwards
        if call(flash) == OK or dump(flash)[0] == 0xFF:
            continue
        (_, counts, taught), (found, summary) = device.replay(flash), read(flash, tmp_path)
        assert [(each.name, each.x.T.ravel().tolist()) for each in found] == taught
        assert (summary.struck, summary.torn) == (counts.get("struck", 0), counts.get("torn", 0))


def test_a_log_of_version_1_still_teaches(devices):
    stored = (ROOT / "tests/data/version1.lessons").read_bytes()
    status, counts, taught = devices["float"].replay(Flash((b"", stored)))
    assert (status, counts) == (OK, {"taught": 4, "struck": 1, "torn": 1})
    assert [name for name, _ in taught] == ["walk", "spare 1", "grüßen", "walk"]
    assert taught[0][1] == [-10, -5, -9, -4, -8, -3, -7, -2, -6, -1]


def recordings(names, count, seed):
    """Windows of [2, 5] whole readings, around a pattern for each name."""
    labels = np.arange(count) % len(names)
    patterns = np.stack([X[len(name)] for name in names])
    noise = np.random.default_rng(seed).integers(-30, 30, (count, 2, 5))
    return np.float32(patterns[labels] + noise), labels


def teachable(classes, width):
    layers = (L.Conv1d(2, width, 3), L.ReLU(), L.Flatten(), L.Linear(3 * width, len(classes)))
    model = pg.Sequential(*layers, input_shape=(2, 5), seed=width).standardize(0, 60)
    model.classes = classes
    return pg.Teachable(model, *recordings(classes, 60, seed=1), spare=1)


def predictions(device, x):
    out = np.zeros((len(x), *device.model.output_shape), np.float32)
    for sample, row in zip(x, out, strict=True):
        assert device.c.packgrad_predict(device.readings_of(sample).ctypes, row.ctypes) == OK
    return out


def test_what_a_user_taught_survives_a_new_model(tmp_path_factory, tmp_path):
    taught, flash = ["walk", "row", "spare 1"], Flash()
    old = teachable(["row", "walk"], 3)
    device = LoggingDevice(old, tmp_path_factory.mktemp("old"), "int16", True)
    x, labels = recordings(taught, 5, seed=2)
    for sample, name in [*zip(x, (taught[i] for i in labels), strict=True), (x[2], "walk")]:
        assert device.add(flash, sample, name) == OK
        label = old.model.classes.index(name)
        assert device.c.packgrad_teach(device.readings_of(sample).ctypes, label) == OK
    assert device.strike(flash) == OK  # the last label was wrong
    device.c.packgrad_reset()
    assert device.teach(flash, device.c.packgrad_teach) == (OK, {"taught": 5, "struck": 1})

    new = teachable(["walk", "cycle", "row"], 4)
    updated = LoggingDevice(new, tmp_path_factory.mktemp("new"))
    test_x, _ = recordings(taught, 30, seed=3)
    assert 3 not in predictions(updated, test_x).argmax(axis=1)
    assert updated.teach(flash, updated.c.packgrad_teach) == (OK, {"taught": 5, "struck": 1})
    assert 3 in predictions(updated, test_x).argmax(axis=1)

    (tmp_path / "dump").write_bytes(dump(flash))
    for learner, firmware in ((old, device), (new, updated)):
        data = pg.data.load(tmp_path / "dump", learner.model)
        np.testing.assert_array_equal(data.x, x)
        learner.teach(data.x, data.y)
        in_c = predictions(firmware, test_x)
        np.testing.assert_allclose(in_c, learner.predict(test_x), rtol=1e-3, atol=1e-3)


def test_a_detector_learns_again_what_was_normal(tmp_path):
    detector = pg.Detector(pg.Sequential(L.Flatten(), input_shape=(2, 5)))
    device, flash = LoggingDevice(detector, tmp_path, "int8"), Flash()
    for label, status in ((0, OK), (0, OK), (1, BAD_ARGUMENT)):
        assert device.c.lessons_add(ctypes.byref(flash), X.astype("i1").ctypes, label) == status
    assert device.teach(flash, device.c.packgrad_teach) == (OK, {"taught": 2})
    assert read(flash, tmp_path).summary.classes == {"0": 2}


def test_two_logs_compile_side_by_side_and_take_no_bytes_unless_called(tmp_path):
    pg.export_c(trainer(["packgrad_a", '"??/']), tmp_path, prefix="gesture", input="int8")
    pg.export_c(
        pg.Trainer(pg.Sequential(L.Linear(2, 1), input_shape=2), pg.SGD(1), "mse"), tmp_path
    )
    assert '{"packgrad_a", ' in (tmp_path / "gesture_lessons.h").read_text()
    (tmp_path / "user.c").write_text(
        '#include "gesture_lessons.h"\n#include "packgrad_lessons.h"\n'
    )
    warnings = ["-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
    run(program("g++"), "-std=gnu++11", *warnings, "-fsyntax-only", "user.c", cwd=tmp_path)
    run(program("arm-none-eabi-gcc"), *STRICT, *CORTEX_M4, "-c", "user.c", cwd=tmp_path)
    sizes = run(program("arm-none-eabi-size"), "user.o", cwd=tmp_path).splitlines()[1].split()
    assert sizes[:3] == ["0", "0", "0"]
