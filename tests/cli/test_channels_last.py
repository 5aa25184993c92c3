"""The commands on models that take [rows, channels]."""

import re
import wave
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import packgrad as pg
from packgrad import layers as L
from support.needs import ROOT

GRU = '{ type = "GRU", args = [2, 2] }'
AS_IMAGE = '{ type = "Reshape", args = [1, 10, 2] }, { type = "Conv2d", args = [1, 1, 1] }'


def describe(shape, *layers):
    head = f'"Flatten", {{ type = "Linear", args = [{np.prod(shape)}, 2] }}'
    Path("m.toml").write_text(
        f"input_shape = {list(shape)}\nlayers = [{', '.join([*layers, head])}]"
    )


def header(name):
    text = Path("c/packgrad_model.h").read_text()
    return re.search(rf"#define PACKGRAD_INPUT_{name} (.*)", text)[1]


@pytest.mark.parametrize(
    ("shape", "layers"),
    [((10, 2), [GRU]), ((2, 2), [GRU]), ((10, 2), []), ((10, 2, 1), [AS_IMAGE])],
)
def test_a_signal_is_cut_and_scaled_by_its_columns(user, shape, layers):
    describe(shape, *layers)
    user.json("train m.toml up.csv down.csv --epochs 1 --validation 0")
    model, rows = pg.load("model.safetensors"), np.vstack([user.signal(3), user.signal(-2)])
    assert_allclose(model.standardization, [rows.mean(axis=0), rows.std(axis=0)], rtol=1e-5)
    outputs = [
        each["outputs"] for each in user.json("predict model.safetensors up.csv")["predictions"]
    ]
    assert_allclose(outputs, model.predict(rows[:100].reshape(-1, *shape)), rtol=1e-5)
    assert user.run("export model.safetensors c") == 0
    assert (header("CHANNELS"), header("INTERLEAVED")) == ("2", "1")


@pytest.mark.parametrize(("shape", "layers"), [((10, 2), [GRU]), ((10, 2, 1), [AS_IMAGE])])
def test_arrays_are_scaled_by_channel(user, shape, layers):
    describe(shape, *layers)
    rows = user.signal(3)
    np.savez("d.npz", x=rows.reshape(-1, *shape), y=np.arange(10) % 2)
    user.json("train m.toml d.npz --epochs 1 --validation 0")
    assert_allclose(pg.load("model.safetensors").standardization[0], rows.mean(axis=0), rtol=1e-5)


def test_targets_are_scaled_by_channel(user):
    Path("m.toml").write_text(
        f"input_shape = [10, 2]\nlayers = [{GRU}, {{ type = 'Linear', args = [2, 2] }}]"
    )
    rows = user.signal(3)
    np.savez("d.npz", x=rows.reshape(10, 10, 2), y=-rows.reshape(10, 10, 2))
    user.json("train m.toml d.npz --loss mse --epochs 1 --validation 0")
    mean, _ = pg.load("model.safetensors").target_standardization
    assert_allclose(mean, -rows.mean(axis=0), rtol=1e-5)


def test_an_old_square_model_gets_its_signal_as_in_training(user):
    user.write("p.csv", [[0, 10, 200], [3, 40, 500], [6, 70, 800]], "a,b,c")
    path = ROOT / "tests/checkpoints/data/square_gru_v1.safetensors"
    (found,) = user.json(f"predict {path} p.csv")["predictions"]
    assert_allclose(found["outputs"], [-0.05951986, 0.19242823], atol=1e-6)


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_tables_of_each_form_reach_a_recurrent_model_by_step(user, steps):
    model = pg.Sequential(L.GRU(3, 2), input_shape=(steps, 3))
    sample = np.arange(steps * 3)[::-1].reshape(steps, 3)

    def loaded(rows, names=None, **options):
        user.write("t.csv", rows, names)
        return pg.data.load("t.csv", model, labelled=False, **options).x[0].tolist()

    names = ",".join(f"{channel}_{step}" for channel in "xyz" for step in range(steps))
    assert loaded(sample) == loaded([sample.ravel()]) == sample.tolist()
    assert loaded([sample.ravel()], interleaved=True) == sample.tolist()
    assert loaded([sample.T.ravel()], interleaved=False) == sample.tolist()
    assert loaded([sample.T.ravel()], names) == sample.tolist()


def test_sound_reaches_a_model_that_takes_frames_first(user):
    pytest.importorskip("soundfile")
    frames = np.arange(80, dtype="<i2").reshape(40, 2)
    with wave.open("a.wav", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(frames.tobytes())
    model = pg.Sequential(L.GRU(2, 2), input_shape=(40, 2))
    assert pg.data.load("a.wav", model, labelled=False).x[0].tolist() == frames.tolist()


def test_the_probability_is_the_first_softmaxs(user):
    model = pg.Sequential(
        L.Flatten(), L.Linear(20, 2), L.Softmax(), L.Affine(100), input_shape=(10, 2)
    )
    model.standardize([0, 1000], 3).save("m.safetensors")
    for found in user.json("predict m.safetensors up.csv")["predictions"]:
        assert found["probability"] == pytest.approx(max(found["outputs"]) / 100)
