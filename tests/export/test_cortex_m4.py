"""Training on an emulated Cortex-M4. With -s, the tests print the sizes that they measure."""

import copy
import importlib.util

import numpy as np
import pytest

import packgrad as pg
from packgrad.cli import smartwatch
from packgrad.workloads import PROFILES, har, kws, packed_throughout
from support.firmware import (
    STEP,
    Job,
    assert_close,
    nearest_in_python,
    random_job,
    run,
    run_on_cortex_m4,
    sizes_of,
    sizes_on_cortex_m4,
)
from support.needs import program

pytestmark = pytest.mark.slow


def train_on_device(name, job, trainer, folder, **options):
    """The outcome, once RAM and stack are seen to stay within what is promised."""
    outcome = job.in_c(copy.deepcopy(trainer), folder, run_on_cortex_m4, **options)
    text, data, bss = sizes_of(folder / "library.o")
    ram = trainer.memory.ram
    print(
        f"\n{name}: flash {text + data}, RAM {data + bss} of {ram} planned, stack {outcome.stack}"
    )
    assert data + bss <= ram + 1024
    assert 100 < outcome.stack < 1024
    return outcome


def test_the_demos_fine_tuning_raises_accuracy_as_in_python(tmp_path):
    program("qemu-system-arm")
    if importlib.util.find_spec("seglearn") is None:
        pytest.skip("the extra 'demo' is not installed")
    others, (x, y), (test_x, test_y) = smartwatch.split(smartwatch.load_recordings(), wearer=3)
    trainer = smartwatch.tuner_for(smartwatch.pretrain(others).model)
    before = trainer.evaluate(test_x, test_y).accuracy
    rng, order = np.random.default_rng(0), []
    for _ in range(smartwatch.TUNING_EPOCHS):
        rows = rng.permutation(len(x)).tolist()
        for start in range(0, len(x), smartwatch.BATCH_SIZE):
            order += [*rows[start : start + smartwatch.BATCH_SIZE], STEP]
    job = Job(x, np.eye(smartwatch.EXERCISES)[y], order, test_x, lr=0.01)

    device = train_on_device("the demo", job, trainer, tmp_path)
    on_device, in_python = (
        np.mean(outcome.predictions.argmax(axis=1) == test_y)
        for outcome in (device, job.in_python(trainer))
    )
    print(f"accuracy {before:.1%} before, {on_device:.1%} on the device, {in_python:.1%} in Python")
    assert on_device >= before + 0.05
    assert on_device == pytest.approx(in_python, abs=0.03)
    loaded_back = device.trainer.model.predict(test_x)
    np.testing.assert_allclose(loaded_back, device.predictions, atol=1e-4)
    assert np.array_equal(loaded_back.argmax(axis=1), device.predictions.argmax(axis=1))


def test_the_whole_of_har_trains_at_4_bits_in_40_kib(tmp_path):
    model = har().set_precision(weights="sym:4/64", grads="sym:4/64", saved="sym:4/64")
    trainer, start = pg.Trainer(model, pg.SGD(0.01, 0.9, state="sym:4/64")), model.state_dict()
    job = random_job(model, classes=True)
    device = train_on_device("4-bit har", job, trainer, tmp_path, ram_bytes=40 * 1024)
    assert_close(device, job.in_python(trainer), start, quantized=True)
    # Three steps seldom move one of a bias's few codes, but its momentum shows that it trains.
    trained, tensors = device.trainer.model.state_dict(), device.trainer.snapshot().tensors
    assert all(not np.array_equal(trained[key], start[key]) for key in start if "weight" in key)
    assert all(tensors[f"{key}.momentum"].numpy().any() for key in start)
    with pytest.raises(AssertionError, match="do not fit"):  # the limit is real
        job.in_c(trainer, tmp_path, run_on_cortex_m4, ram_bytes=32 * 1024)


def online_har(bits, budget):
    model = packed_throughout(har().standardize(np.arange(9) / 9, 2), bits)
    return pg.Trainer(model, pg.SGD(0.003), budget=budget, online=True)


def test_the_whole_of_har_trains_online_in_24_kib_with_its_stack(tmp_path):
    # The linker keeps 2 KiB for the stack, and the C library has data of its own.
    trainer = online_har(8, "19KiB")
    job, start = random_job(trainer.model, classes=True), trainer.model.state_dict()
    device = train_on_device("online har", job, trainer, tmp_path, ram_bytes=24 * 1024)
    assert_close(device, nearest_in_python(device, job, trainer), start, quantized=True)
    trained = device.trainer.model.state_dict()
    assert all(not np.array_equal(trained[key], start[key]) for key in start)


@pytest.mark.parametrize(("bits", "budget"), [(8, 24_576), (6, 20_480)])
def test_online_har_takes_the_ram_that_was_planned(bits, budget, tmp_path):
    trainer = online_har(bits, budget)
    pg.export_c(trainer, tmp_path)
    _, data, bss = sizes_on_cortex_m4(tmp_path)
    print(f"\n{bits}-bit har: RAM {data + bss} of {trainer.memory.ram} planned")
    assert trainer.memory.ram <= budget
    assert abs(data + bss - trainer.memory.ram) <= 512


def test_adamw_norms_and_integer_arithmetic_keep_the_stack_small(tmp_path):
    model = kws()
    PROFILES["integer"].apply(model)
    trainer = pg.Trainer(model, pg.AdamW(state="asym:8/64"))
    job = random_job(model, classes=True, steps=1)
    device = train_on_device("integer kws with AdamW", job, trainer, tmp_path)
    np.testing.assert_allclose(device.losses, job.in_python(trainer).losses, rtol=5e-3)


def test_the_example_builds_with_cmake_and_passes_its_self_check(tmp_path):
    cmake, _, _ = map(program, ("cmake", "arm-none-eabi-gcc", "qemu-system-arm"))
    pg.export_c(pg.Trainer(har(), pg.SGD(0.01)), tmp_path)
    example = tmp_path / "example"
    run(cmake, "-B", "build", "--toolchain", "cortex_m4/toolchain.cmake", cwd=example)
    run(cmake, "--build", "build", cwd=example)
    assert "self-check passed" in run(program("ctest"), "-V", "--test-dir", "build", cwd=example)
