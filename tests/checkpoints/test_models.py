"""A model comes back from its file as it was."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import packgrad as pg
from packgrad import layers as L
from packgrad.core.errors import ArgumentError, UnknownLayerError
from packgrad.registry.layer import named_parameters, walk
from support.checkpoint_files import take_apart, varied_trainer
from support.distributions import install  # noqa: F401
from support.layer_examples import LAYER_EXAMPLES
from support.trainers import labelled, normal, stored

KEPT = Path(__file__).parent / "data"
PLUGIN = """
import numpy as np
from packgrad.core import numpy_kernel
from packgrad.registry import Layer, Parameter

@numpy_kernel
def shift(x, offset, *, out):
    np.add(x, offset, out=out)

class Shift(Layer):
    initialized = 0

    def __init__(self, size, *extras, **options):
        super().__init__()
        self.offset = Parameter(size, self.first_value)

    @classmethod
    def first_value(cls, rng, shape):
        cls.initialized += 1
        return rng.random(shape)

    def forward(self, tape, x, y):
        tape.write(shift, [x, self.offset], y)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def plugin(install):  # noqa: F811
    return install("shifty", PLUGIN, "Shift")


def round_trip(model, path):
    model.save(path)
    loaded = pg.load(path)
    assert contents(loaded) == contents(model)
    x = normal(3, *model.input_shape)
    assert np.array_equal(loaded.predict(x), model.predict(x))
    return loaded


def contents(model):
    return (
        [(path, type(layer), layer.precision) for path, layer in walk(model.layers)],
        {key: (stored(p.value), p.frozen) for key, p in named_parameters(model.layers).items()},
        model.classes,
    )


@pytest.mark.parametrize("name", LAYER_EXAMPLES)
def test_every_built_in_layer_round_trips(name, path):
    for make, shape in LAYER_EXAMPLES[name]:
        model = pg.Sequential(make(), input_shape=shape)
        assert repr(round_trip(model, path)) == repr(model)


@pytest.mark.parametrize("format", ["float32", "sym:3", "sym:4/8", "asym:1/16", "sym_int32:12"])
def test_stored_bytes_stay_as_they_are(format, path):
    model = varied_trainer().model.set_precision(weights=format)
    model[1].freeze()
    model[2].body[1].set_precision(wires="sym:8")
    round_trip(model, path)
    assert np.array_equal(safetensors.numpy.load_file(path)["0.weight"], model[0].weight.value.data)


def test_a_plugin_round_trips_with_its_arguments_and_is_not_initialized(plugin, path):
    shift = pg.registry.get("Shift")
    extras = ((1, [2.0, None]), np.float32(0.1), np.True_, -math.inf, math.nan, {(1,): "é\ud800"})
    options = {"table": np.arange(6, dtype=np.int16).reshape(2, 3).T, "as": pg.Format("sym:4")}
    model = pg.Sequential(shift(np.int64(5), *extras, inner=L.ReLU(), **options), input_shape=5)
    assert repr(round_trip(model, path)) == repr(model)
    assert shift.initialized == 1


def test_a_missing_plugin_is_named(plugin, path):
    pg.Sequential(pg.registry.get("Shift")(5), input_shape=5).save(path)
    shutil.rmtree(plugin)
    assert "Shift" not in pg.registry.names()
    with pytest.raises(pg.FileFormatError, match=r"model\.safetensors.*'Shift'.*shifty 1\.0"):
        pg.load(path)


def test_what_cannot_be_stored_is_refused_before_the_file_is_touched(plugin, path):
    class ReLU(L.ReLU):
        pass

    sloped, unchecked = L.ReLU(), L.Dropout()
    sloped.negative_slope, unchecked.p = 0.1, 7
    path.write_bytes(b"old")
    for layer, error, message in [
        (L.Residual(ReLU()), UnknownLayerError, r"layer 0 .*<locals>\.ReLU is not registered"),
        (pg.registry.get("Shift")(5, act=print), ArgumentError, "argument act: print cannot"),
        (sloped, ArgumentError, "differs in negative_slope"),
        (unchecked, ArgumentError, "differs in p"),
    ]:
        with pytest.raises(error, match=message):
            pg.Sequential(layer, input_shape=5).save(path)
    with pytest.raises(pg.FileFormatError, match=r"would not load.*activations"):
        pg.Sequential(L.ReLU(), input_shape=2**26).save(path)
    assert path.read_bytes() == b"old"


def test_attributes_changed_after_construction_are_saved(path):
    model = pg.Sequential(L.Residual(L.Dropout(0.5)), L.BatchNorm1d(5), input_shape=5)
    model[0].body[0].p, model[1].eps, model[1].statistics = 0.2, 0.5, "running"
    loaded = round_trip(model, path)
    assert (loaded[0].body[0].p, loaded[1].eps, loaded[1].statistics) == (0.2, 0.5, "running")


@pytest.mark.parametrize("name", ["model_v1.safetensors", "trainer_v1.safetensors"])
def test_version_1_files_still_predict_the_same(name):
    expected = safetensors.numpy.load_file(KEPT / "predictions_v1.safetensors")
    model = pg.load(KEPT / name)
    np.testing.assert_allclose(model.predict(expected["x"]), expected["y"], rtol=1e-4, atol=1e-5)
    assert model.classes == ["walk", "café", 3]


def test_a_version_1_trainer_keeps_its_state_and_goes_on(path):
    trainer = pg.Trainer.load(KEPT / "trainer_v1.safetensors")
    assert trainer.optimizer == pg.AdamW(pg.schedules.Cosine(0.02, 9), state="sym:8/16")
    trainer.save(path)
    kept, again = (take_apart(p.read_bytes())[1] for p in (KEPT / "trainer_v1.safetensors", path))
    assert again["trainer"].items() >= kept["trainer"].items()
    arrays = safetensors.numpy.load_file(path)
    for name, array in safetensors.numpy.load_file(KEPT / "trainer_v1.safetensors").items():
        assert name == "checksum" or np.array_equal(arrays[name], array)
    trainer.step()
    trainer.fit(*labelled())
    assert trainer.epoch == 3
