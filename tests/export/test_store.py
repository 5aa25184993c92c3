"""The store over two slots of flash survives any power cut, and is free until it is called."""

import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import CORTEX_M4, STRICT, run, run_on_host
from support.needs import ROOT, program

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    model = pg.Sequential(L.Linear(2, 2), input_shape=2)
    pg.export_c(pg.Trainer(model, pg.SGD(0.1)), tmp_path)
    return tmp_path


@pytest.mark.parametrize("chunk", [8, 64])
def test_a_power_cut_at_any_byte_leaves_the_old_state_or_the_new(chunk, folder):
    source = ROOT / "tests/export/power_cuts.c"
    cuts, slot = map(int, run_on_host(folder, source, f"-DPACKGRAD_STORE_CHUNK={chunk}").split())
    kinds_of_flash, starts = 12, 6
    assert cuts == kinds_of_flash * starts * 2 * slot


def test_a_store_that_is_not_called_takes_no_bytes(folder):
    (folder / "user.c").write_text('#include "packgrad_store.h"\n')
    run(program("arm-none-eabi-gcc"), *STRICT, *CORTEX_M4, "-O0", "-c", "user.c", cwd=folder)
    sizes = run(program("arm-none-eabi-size"), "user.o", cwd=folder).splitlines()[1].split()
    assert sizes[:3] == ["0", "0", "0"]
