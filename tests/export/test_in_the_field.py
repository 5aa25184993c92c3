"""New classes, anomalies, regression and weighted classes in exported C."""

import copy
import ctypes

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import workloads
from packgrad.export.cores import core_named
from packgrad.export.measuring import BENCH
from support.field import FIELD_TRAINERS, autoencoder, clusters, head_only, net
from support.firmware import assert_close, random_job, run_on_host, sizes_on_cortex_m4, state_bytes
from support.loaded_firmware import BAD_ARGUMENT, NO_SAMPLES, OK, Firmware
from support.needs import ROOT, program

pytestmark = pytest.mark.slow

X, Y = clusters(60, 4)
ROWS = np.eye(5, dtype=np.float32)[Y]
Float = ctypes.c_float
DATA = ROOT / "tests/export/data"


@pytest.mark.parametrize("name", FIELD_TRAINERS)
def test_training_agrees_with_python(name, tmp_path):
    trainer = FIELD_TRAINERS[name]()
    job, start = random_job(trainer.model, classes=name != "huber"), trainer.model.state_dict()
    expected = job.in_python(copy.deepcopy(trainer))
    assert_close(job.in_c(trainer, tmp_path), expected, start, quantized=False)
    assert trainer.model.untaught == expected.trainer.model.untaught
    assert "passed" in run_on_host(tmp_path, tmp_path / "example/main.c")


STORES = {
    "float": ("float32", {}, {}),
    "groups": ("asym:5/8", {"class_weight": [1, 2, 3, 4, 5]}, {}),
    "online, int16": ("sym:8", {"online": True}, {"input": "int16"}),
    "int8": ("sym:7", {}, {"interleaved": True}),
    "int8, float store": ("float32", {}, {}),
}


@pytest.mark.parametrize("case", STORES)
def test_a_device_remembers_and_rehearses_as_python_does(case, tmp_path):
    format, options, export = STORES[case]
    x = np.rint(8 * X)
    model = net(L.Softmax()).standardize(0, 8)
    model = head_only(pg.to_int8(model, x) if "int8" in case else model).add_classes("d", "e")
    trainer = pg.Trainer(model, pg.SGD(0.05, 0.5), replay=pg.Replay(3, format), seed=5, **options)
    trainer.remember(x[:3], Y[:3])
    start, imported = model.state_dict(), copy.deepcopy(trainer)
    first, second = (Firmware(trainer, tmp_path / name, **export) for name in "ab")
    assert "passed" in run_on_host(tmp_path / "a", tmp_path / "a/example/main.c")
    readings = x.astype(export.get("input", "float32"))
    readings = readings.swapaxes(1, 2).copy() if export.get("interleaved") else readings
    for sample, row in zip(readings, ROWS, strict=True):
        assert first.c.packgrad_remember(sample.ctypes, row.ctypes) == OK
    soft = np.full(5, 0.2, np.float32)
    assert first.c.packgrad_remember(readings[0].ctypes, soft.ctypes) == BAD_ARGUMENT
    assert second.restore(first.blob()) == OK
    trainer.remember(x, Y)
    assert [second.c.packgrad_remembered(label) for label in range(5)] == trainer.replay.counts
    loss = Float()
    for _ in range(6):
        assert second.c.packgrad_rehearse(Float(0.05), ctypes.byref(loss)) == OK
        assert loss.value == pytest.approx(trainer.rehearse(1), rel=5e-3)
    pg.import_c(imported, second.blob())
    assert imported.model.untaught == [4] and state_bytes(imported)[1:] == state_bytes(trainer)[1:]
    got, expected = (each.model.state_dict()["4.weight"] for each in (imported, trainer))
    assert np.linalg.norm(got - expected) < 0.03 * np.linalg.norm(expected - start["4.weight"])
    assert imported.rehearse(1) > 0
    assert sum(sizes_on_cortex_m4(tmp_path / "a")[1:]) <= trainer.memory.ram + 512


@pytest.mark.parametrize("spares", ["", "de"])
def test_a_store_that_lacks_a_known_class_and_a_waiting_batch_are_refused(spares, tmp_path):
    model = head_only(net().add_classes(*spares) if spares else net())
    firmware = Firmware(pg.Trainer(model, pg.SGD(1), replay=pg.Replay(2)), tmp_path)
    for label in (3, 2, 0, 1) if spares else (2, 0, 1):
        before = firmware.blob()
        assert firmware.c.packgrad_rehearse(Float(0.1), None) == NO_SAMPLES
        assert firmware.blob() == before
        assert firmware.c.packgrad_remember(X[label].ctypes, ROWS[label].ctypes) == OK
    assert firmware.c.packgrad_rehearse(Float(0.1), None) == OK
    assert firmware.backward(1, ROWS[1]) == OK
    assert firmware.c.packgrad_rehearse(Float(0.1), None) == BAD_ARGUMENT


def test_a_device_keeps_its_examples_in_a_store_that_an_older_one_saved(tmp_path):
    """The factory offered the numbers -1 to -500 as each class, and the older device 100 to 129."""
    trainer = pg.Trainer.load(DATA / "replay.safetensors")
    firmware, blob = Firmware(trainer, tmp_path), (DATA / "replay.blob").read_bytes()
    assert firmware.restore(blob) == OK
    pg.import_c(trainer, blob)
    own = np.arange(1, 8, dtype=np.float32)[:, None]
    assert all(firmware.c.packgrad_remember(x.ctypes, ROWS[0].ctypes) == OK for x in own)
    trainer.remember(own, [0] * 7)
    in_python = state_bytes(trainer)
    pg.import_c(trainer, firmware.blob())
    assert state_bytes(trainer) == in_python
    kept = np.sort(trainer.snapshot().tensors["replay.examples"].data[:10, 0])
    assert (kept[:3] < 0).all() and kept[3:].tolist() == own.ravel().tolist()


def test_rehearsing_an_example_costs_under_a_twentieth_of_a_prediction(tmp_path):
    program("qemu-system-arm")
    model = workloads.har().freeze()
    model[-1].unfreeze()
    classes = model.output_shape[0]
    trainer = pg.Trainer(model, pg.SGD(0.01, 0.9), replay=pg.Replay(10))
    x = np.random.default_rng(0).standard_normal((classes, *model.input_shape))
    trainer.remember(x, np.arange(classes))
    pg.export_c(trainer, tmp_path)
    (tmp_path / "timing.c").write_text(
        """
        #include "board.h"
        #include "packgrad_model.h"
        static float x[PACKGRAD_INPUT_SIZE], out[PACKGRAD_OUTPUT_SIZE];
        static int predict(void) { return packgrad_predict(x, out); }
        static int rehearse(void) { return packgrad_rehearse(0.01f, 0); }
        int main(void) {
            return rehearse() || board_time("predict", predict) || board_time("rehearse", rehearse);
        }
        """
    )
    chip = core_named("m4")
    reports = chip.run([f"-I{tmp_path}", f"-I{BENCH}", *tmp_path.glob("*.c")])
    predict, rehearse = (chip.instructions(reports[call][0]) for call in ("predict", "rehearse"))
    print(predict, rehearse, classes)
    assert rehearse / classes < 0.05 * predict


@pytest.mark.parametrize("int8", [False, True])
def test_a_device_scores_and_renews_its_threshold(int8, tmp_path):
    model = pg.to_int8(autoencoder(), X) if int8 else autoencoder()
    trainer = pg.Trainer(model, pg.SGD(0.05), "reconstruction")
    threshold, score = trainer.calibrate(X), Float()
    c = (firmware := Firmware(trainer, tmp_path)).c
    assert "passed" in run_on_host(tmp_path, tmp_path / "example/main.c")
    assert sum(sizes_on_cortex_m4(tmp_path)[1:]) <= trainer.memory.ram + 512
    c.packgrad_threshold.restype = Float
    assert c.packgrad_threshold() == threshold
    for x in X[:3]:
        assert c.packgrad_score(x.ctypes, ctypes.byref(score)) == OK
        assert score.value == pytest.approx(trainer.score(x[None])[0], rel=5e-3 if int8 else 1e-5)
        assert c.packgrad_learn(x.ctypes, None, Float(0.05), None) == OK
        trainer.learn(x[None])

    assert c.packgrad_renew_threshold(Float(0.9)) == NO_SAMPLES
    assert c.packgrad_note_normal(Float(np.nan)) == BAD_ARGUMENT
    rng = np.random.default_rng(0)
    streams = [rng.lognormal(size=5000), np.sort(rng.gamma(9, 1e-6, 5000))[::-1], np.full(9, 3.0)]
    streams += [np.append(rng.uniform(size=3000), [0, 0, 0]), np.zeros(5), rng.normal(800, 1, 5000)]
    for scores in streams:
        for quantile in (0.5, 0.99, 1):
            assert all(c.packgrad_note_normal(Float(value)) == OK for value in scores)
            assert c.packgrad_renew_threshold(Float(quantile)) == OK
            assert c.packgrad_threshold() == pytest.approx(np.quantile(scores, quantile), 0.04)
    pg.import_c(trainer, firmware.blob(), overwrite=True)
    assert model.threshold == c.packgrad_threshold()
