"""`packgrad_learn`, and exports that update inside backward."""

import ctypes

import numpy as np
import pytest

import packgrad as pg
from support.firmware import assert_close, random_job, run_on_host
from support.loaded_firmware import BAD_ARGUMENT, DIVERGED, OK, ONLY_LEARNS, Firmware, small_trainer
from support.trainers import small_model

pytestmark = pytest.mark.slow


def learn(firmware, x, lr=0.125, target=(0, 1, 0)):
    x, target = np.full(20, x, np.float32), np.array(target, np.float32)
    return firmware.c.packgrad_learn(x.ctypes, target.ctypes, ctypes.c_float(lr), None)


def test_in_a_batched_export_it_is_backward_and_step(tmp_path):
    firmware = Firmware(small_trainer(), tmp_path)
    start = firmware.blob()
    assert learn(firmware, 1, lr=-1) == BAD_ARGUMENT and firmware.blob() == start
    assert learn(firmware, 1) == OK
    learned = firmware.blob()
    assert firmware.restore(start) == firmware.backward(1) == firmware.step(0.125) == OK
    assert firmware.blob() == learned != start


def test_an_online_export_only_learns_and_stores_nothing_bad(tmp_path):
    trainer = small_trainer(online=True)
    firmware = Firmware(trainer, tmp_path)
    start = firmware.blob()
    assert firmware.backward(1) == firmware.step(0.1) == ONLY_LEARNS
    assert learn(firmware, np.nan) == learn(firmware, 1, target=(1, 1, 0)) == BAD_ARGUMENT
    assert firmware.blob() == start
    assert learn(firmware, 1) == OK
    assert learn(firmware, 1, lr=3e38, target=(1, 0, 0)) == DIVERGED
    pg.import_c(trainer, firmware.blob())  # which refuses a tensor that is not finite
    assert trainer.snapshot().steps == 1
    with pytest.raises(pg.FileFormatError, match="another plan"):
        pg.import_c(small_trainer(), start)


@pytest.mark.parametrize(
    ("weights", "optimizer"),
    [
        ("float32", pg.SGD(0.1, 0.9, 0.1, clip=0.5)),
        ("sym:12", pg.SGD(0.1, weight_decay=0.1, clip=0.5)),
        ("sym:12/row", pg.AdamW(eps=1e-2, state="sym:12/16", clip=0.5)),
    ],
)
def test_it_learns_as_python_does_and_passes_its_self_check(weights, optimizer, tmp_path):
    model = small_model().set_precision(weights=weights)
    trainer, start = pg.Trainer(model, optimizer, online=True), model.state_dict()
    job = random_job(model, classes=True)
    job.x[3, 0, 5] = 1e4
    expected = job.in_python(trainer.copy_with(1, None))
    assert_close(job.in_c(trainer, tmp_path), expected, start, weights != "float32")
    assert "passed" in run_on_host(tmp_path, tmp_path / "example/main.c")
