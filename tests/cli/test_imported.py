"""The commands take the files of other tools as MODEL."""

from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from support.keras_files import small_model, write
from support.tflite_files import Net


@pytest.mark.parametrize("name", ["m.tflite", "no_suffix", "model.h", "model_data.cc"])
@pytest.mark.slow
def test_a_file_is_planned_tuned_and_exported(name, user):
    net = Net((6, 5, 2), "int8")
    net.fractions(net.dense(net.conv(net.input, 3, activation="relu"), 2))
    source = f"const unsigned char model[] = {{{', '.join(map(hex, net.file()))}}};"
    Path(name).write_bytes(source.encode() if "model" in name else net.file())
    x = np.random.default_rng(0).standard_normal((40, 6, 5, 2))
    np.savez("data.npz", x=x, y=np.arange(40) % 2)
    assert user.run(f"plan {name} --freeze -2") == 0, user.err
    assert (
        user.run(f"train {name} data.npz --freeze -2 --epochs 2 --output tuned.safetensors") == 0
    ), user.err
    assert user.run(f"export {name} firmware --freeze -2") == 0, user.err
    before, after = pg.from_tflite(name).state_dict(), pg.load("tuned.safetensors").state_dict()
    assert [(after[key] != before[key]).any() for key in before] == [False, False, True, True]
    assert list(Path("firmware").glob("*.c"))


def test_a_damaged_file_is_named(user):
    Path("m.tflite").write_bytes(b"\xff\0\0\0TFL3")
    assert "m.tflite: it is damaged" in user.refused("plan m.tflite")


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_keras_file_is_tuned(suffix, user):
    name = write(Path(), small_model(), 3, suffix).name
    np.savez("data.npz", x=np.random.default_rng(0).normal(size=(40, 6, 2)), y=np.arange(40) % 2)
    assert user.run(f"train {name} data.npz --epochs 1 --output tuned.safetensors") == 0, user.err
    assert pg.load("tuned.safetensors").input_shape == (6, 2)


def test_one_sigmoid_output_needs_no_loss_to_be_named(user):
    net = Net((4,), "int8")
    net.fractions(net.dense(net.input, 1), "LOGISTIC")
    Path("m.tflite").write_bytes(net.file())
    np.savez("data.npz", x=np.random.default_rng(0).standard_normal((40, 4)), y=np.arange(40) % 2)
    user.json("train m.tflite data.npz --epochs 1 --output tuned.safetensors")
    assert pg.Trainer.load("tuned.safetensors").loss == "binary_cross_entropy"
