"""Samples as sensors give them, and the calls that take back what was learned."""

import ctypes
import re

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core.errors import ArgumentError, CapabilityError
from packgrad.export.measuring import measure
from packgrad.workloads import mlp
from support.firmware import run_on_host, sizes_on_cortex_m4
from support.loaded_firmware import NO_SAMPLES, OK, STATE_LOST, Firmware, Reader, small_trainer
from support.needs import ROOT, program

slow = pytest.mark.slow
MEAN, STD = [100, -20, 60], [50, 30, 70]


def signal_model(**precision):
    layers = (L.Conv1d(3, 8, 3), L.ReLU(), L.Flatten(), L.Linear(8 * 19, 3))
    model = pg.Sequential(*layers, input_shape=(3, 21), seed=1).standardize(MEAN, STD)
    return model.set_precision(**precision) if precision else model


def int8_model():
    x = np.random.default_rng(0).normal(50, 60, (32, 3, 21))
    model = pg.to_int8(signal_model(), x)
    model[:-1].freeze()
    return model


def permuting_model():
    layers = (L.Permute(0, 2, 1), L.Conv1d(21, 4, 2), L.Flatten(), L.Linear(8, 3))
    model = pg.Sequential(*layers, input_shape=(3, 21), seed=1)
    model.channel_axis = 0
    return model.standardize(MEAN, STD)


def macro(folder, name):
    return re.search(rf"#define PACKGRAD_{name} (.*)", (folder / "packgrad_model.h").read_text())[1]


@slow
@pytest.mark.parametrize(
    ("make", "input", "interleaved"),
    [
        (signal_model, "int16", True),
        (lambda: signal_model(inputs="sym:8/16", wires="sym:8/16"), "uint8", False),
        (permuting_model, "int8", True),
        (permuting_model, "float32", True),
        (int8_model, "codes", True),
    ],
)
def test_readings_give_what_python_gets(make, input, interleaved, tmp_path):
    trainer = pg.Trainer(model := make(), pg.SGD(0.01))
    firmware = Firmware(trainer, tmp_path, input=input, interleaved=interleaved)
    dtype = "int8" if input == "codes" else input
    low, high = {"int8": (-128, 128), "uint8": (0, 256)}.get(dtype, (-400, 400))
    x = held = np.random.default_rng(0).integers(low, high, (1, 3, 21)).astype(dtype)
    if input == "codes":
        scale, zero = model[0].precision.inputs.grid
        x = (held + 128.0 + zero) * scale * np.c_[STD] + np.c_[MEAN]
    held = np.ascontiguousarray(held[0].T if interleaved else held[0])

    def pointers():
        yield held.ctypes
        if make is not permuting_model:  # whose arena has no room
            firmware.c.packgrad_input.restype = ctypes.c_void_p
            ctypes.memmove(place := firmware.c.packgrad_input(), held.ctypes, held.nbytes)
            yield ctypes.c_void_p(place)

    out, target = np.zeros(3, np.float32), np.array([0, 1, 0], np.float32)
    for pointer in pointers():
        assert firmware.c.packgrad_predict(pointer, out.ctypes) == OK
        np.testing.assert_allclose(out, model.predict(x)[0], rtol=1e-4, atol=1e-5)
    for pointer in pointers():
        assert firmware.c.packgrad_backward(pointer, target.ctypes, out.ctypes) == OK
        assert out[0] == pytest.approx(trainer.backward(x, [1]), rel=1e-4)
    assert firmware.c.packgrad_predict(None, out.ctypes) != OK
    assert "passed" in run_on_host(tmp_path, tmp_path / "example/main.c")


def recurrent_model():
    model = pg.Sequential(L.GRU(3, 4), L.Linear(4, 3), input_shape=(21, 3))
    return model.standardize(MEAN, STD).standardize_targets(STD, [1, 2, 3])


def image_model():
    layers = (L.Permute(0, 3, 1, 2), L.Conv2d(3, 2, 2), L.Flatten(), L.Linear(24, 3))
    model = pg.Sequential(*layers, input_shape=(3, 7, 3)).standardize(MEAN, STD)
    return pg.to_int8(model, np.random.default_rng(0).normal(50, 60, (32, 3, 7, 3)))


@slow
@pytest.mark.parametrize(
    ("make", "input", "interleaved"),
    [
        (recurrent_model, "int16", True),
        (image_model, "float32", True),
        (image_model, "codes", False),
    ],
)
def test_channels_that_come_last_are_read_as_they_lie(make, input, interleaved, tmp_path):
    trainer = pg.Trainer(model := make(), pg.SGD(0.01), "mse")
    firmware = Firmware(trainer, tmp_path, input=input, interleaved=interleaved)
    readings = np.random.default_rng(0).integers(-128, 128, (1, *model.input_shape))
    x = held = readings.astype("int8" if input == "codes" else input)
    if input == "codes":
        scale, zero = model[0].precision.inputs.grid
        x = (held + 128.0 + zero) * scale * STD + MEAN
    out, loss = np.zeros((1, *model.output_shape), np.float32), np.zeros(1, np.float32)
    assert firmware.c.packgrad_predict(held.ctypes, out.ctypes) == OK
    np.testing.assert_allclose(out, model.predict(x), rtol=1e-4, atol=1e-5)
    target = out + 1
    assert firmware.c.packgrad_backward(held.ctypes, target.ctypes, loss.ctypes) == OK
    assert loss[0] == pytest.approx(trainer.backward(x, target), rel=1e-4)
    assert "passed" in run_on_host(tmp_path, tmp_path / "example/main.c")


def test_the_header_counts_channels_that_come_last(tmp_path):
    old = pg.Trainer.load(ROOT / "tests/export/data/by_step.safetensors")
    for trainer, channels in ((pg.Trainer(image_model(), pg.SGD(0.01)), "3"), (old, "2")):
        pg.export_c(trainer, tmp_path)
        assert macro(tmp_path, "INPUT_CHANNELS") == channels
        assert macro(tmp_path, "INPUT_INTERLEAVED") == "1"
        assert ("not by channel" in macro(tmp_path, "INPUT_MEAN")) == (trainer is old)


@slow
def test_readings_take_no_more_ram_and_can_be_measured(tmp_path):
    program("qemu-system-arm")
    trainer = pg.Trainer(model := signal_model(inputs="sym:8/16"), pg.SGD(0.01))
    pg.export_c(trainer, tmp_path, input="int16", interleaved=True)
    x = np.arange(-31, 32).reshape(3, 21) * 9
    measured = measure(tmp_path, "m4", x.T, [0, 1, 0])
    np.testing.assert_allclose(measured.output, model.predict(x[None])[0], rtol=1e-4)
    assert measured.ram <= trainer.memory.ram + 512
    assert int(macro(tmp_path, "RAM_BYTES")) == trainer.memory.ram


@pytest.mark.parametrize("input", ["float32", "int16"])
def test_converting_readings_fits_the_least_budget(input, tmp_path):
    model = pg.Sequential(L.Flatten(), L.Linear(63, 3), input_shape=(3, 21))
    with pytest.raises(pg.BudgetError) as refusal:
        pg.Trainer(model, pg.SGD(0.01), budget=0)
    trainer = pg.Trainer(model, pg.SGD(0.01), budget=refusal.value.least)
    pg.export_c(trainer, tmp_path, input=input, interleaved=True)
    assert int(macro(tmp_path, "RAM_BYTES")) == trainer.budget


def test_the_header_has_the_type_and_the_standardization(tmp_path):
    pg.export_c(pg.Trainer(signal_model(), pg.SGD(0.01)), tmp_path, input="int16")
    header = (tmp_path / "packgrad_model.h").read_text()
    assert "int packgrad_predict(const int16_t *x, float *out);" in header
    for name, values in (("MEAN", MEAN), ("STD", STD)):
        literals = re.search(rf"INPUT_{name} {{(.*?)}}", header, re.DOTALL)[1]
        assert [float(v.strip("\\\n f")) for v in literals.split(",")] == values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": "int32"}, "unknown input"),
        ({"input": "codes"}, "needs an int8 model"),
        ({"interleaved": "no"}, "True or False"),
        ({"input": "uint8", "samples": (np.full((1, 3, 21), 256), [0])}, "from 0 to 255"),
        ({"input": "int16", "samples": (np.full((1, 3, 21), 0.5), [0])}, "whole numbers"),
    ],
)
def test_what_readings_cannot_be_is_refused(options, message, tmp_path):
    with pytest.raises((ArgumentError, CapabilityError), match=message):
        pg.export_c(pg.Trainer(signal_model(), pg.SGD(0.01)), tmp_path, **options)


def test_bytes_that_may_be_meant_as_codes_get_a_warning(tmp_path):
    trainer = pg.Trainer(int8_model().standardize(None, None), pg.SGD(0.01))
    with pytest.warns(UserWarning, match="input='codes'"):
        pg.export_c(trainer, tmp_path, input="int8")


@slow
def test_dropping_and_resetting(tmp_path):
    trainer = small_trainer()
    firmware = Firmware(trainer, tmp_path)
    start = firmware.blob()
    assert firmware.backward(1) == firmware.step(0.1) == OK
    learned = firmware.blob()
    assert firmware.backward(2) == OK and firmware.blob() != learned != start
    firmware.c.packgrad_drop_gradients()
    assert firmware.blob() == learned and firmware.step(0.1) == NO_SAMPLES

    def read(_, offset, data, count):
        """Only the second reading asks for the whole state at once."""
        ctypes.memmove(data, learned[offset:] if count <= 24 else bytes(count), count)
        return 0

    assert firmware.c.packgrad_restore(Reader(read), None) == STATE_LOST
    assert firmware.blob() == start
    assert firmware.backward(1) == firmware.step(0.1) == OK and firmware.blob() == learned
    firmware.c.packgrad_reset()
    assert firmware.blob() == start


@slow
@pytest.mark.parametrize("state", ["float32", "sym:8/8"])
def test_zeros_take_no_flash(state, tmp_path):
    trainer = pg.Trainer(mlp(), pg.SGD(0.01, 0.9, state=state))
    pg.export_c(trainer, tmp_path)
    text, data, _ = sizes_on_cortex_m4(tmp_path)
    assert data == 0 and trainer.memory.weights < text < 240_000
