"""With coarse codes, the self-check passes for a right export and fails for a wrong one."""

import subprocess

import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import run
from support.needs import program

pytestmark = pytest.mark.slow

FAULTS = [
    ("kernels/updates.h", "call->clock->lr", "0"),
    ("kernels/updates.h", "call->clock->lr", "-call->clock->lr"),
    ("codec.h", "one : one / 2", "one : 0"),
]


def passes(folder):
    run(program("cc"), "packgrad_model.c", "example/main.c", "-lm", cwd=folder)
    return subprocess.run([folder / "a.out"], capture_output=True).returncode == 0


@pytest.mark.parametrize(("seed", "wires"), list(enumerate(["sym:4", "asym:4", "sym:4/16"])))
def test_four_bit_wires(seed, wires, tmp_path):
    layers = (L.Conv1d(3, 8, 5), L.ReLU(), L.AvgPool1d(2), L.Flatten(), L.Linear(64, 4))
    model = pg.Sequential(*layers, input_shape=(3, 20), seed=seed).set_precision(wires=wires)
    pg.export_c(pg.Trainer(model, pg.SGD(0.01, 0.9)), tmp_path)
    assert passes(tmp_path)
    for name, right, wrong in FAULTS:
        path = tmp_path / "packgrad_runtime" / name
        text = path.read_text()
        assert right in text
        path.write_text(text.replace(right, wrong))
        assert not passes(tmp_path), wrong
        path.write_text(text)
