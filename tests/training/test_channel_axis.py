"""Models with their channels first or last, and the scalings that go by those."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import packgrad as pg
from packgrad import layers as L
from support import keras_files, tflite_files
from support.checkpoint_files import put_together, take_apart
from support.needs import ROOT
from support.trainers import normal

pytestmark = pytest.mark.filterwarnings("error")
MEAN, STD = np.array([100, -20, 60], np.float32), np.array([50, 3, 0.5], np.float32)
turn = partial(L.Permute, 0, 2, 1)

AXES = {
    "conv": ((8, 3), lambda: [L.ReLU(), L.Conv1d(8, 2, 1)], 0, 0),
    "gru": ((3, 8), lambda: [L.Dropout(), L.GRU(8, 2)], 1, 1),
    "square lstm": ((3, 3), lambda: [L.LSTM(3, 3), turn()], 1, 0),
    "turned gru": ((3, 3), lambda: [turn(), L.GRU(3, 2), L.Linear(2, 9)], 0, 1),
    "turned conv": ((3, 8), lambda: [turn(), L.Pad((1, 1)), L.Conv1d(8, 2, 1), turn()], 1, 1),
    "image": ((4, 4, 4), lambda: [L.Permute(0, 3, 1, 2), L.MaxPool2d(2)], 2, 0),
    "grey image": ((4, 5, 1), lambda: [L.Reshape(1, 4, 5), L.Conv2d(1, 2, 1)], 2, 0),
    "spare axis": ((5, 1, 8), lambda: [L.Select(2, 0), turn(), L.BatchNorm1d(8)], 2, 0),
    "linear": ((8, 3), lambda: [L.Linear(3, 16)], 1, 1),
    "linear over time": ((3, 8), lambda: [L.Linear(8, 2)], 0, 0),
    "linear and gru": ((3, 8), lambda: [L.Linear(8, 4), L.GRU(4, 2), L.Flatten()], 1, 0),
    "turned and flattened": ((8, 3), lambda: [turn(), L.Flatten(), L.Reshape(2, 12)], 1, 1),
    "flattened": ((8, 3), lambda: [L.Flatten(), L.Linear(24, 6), L.Reshape(3, 2)], 0, 0),
    "branch": ((3, 8), lambda: [L.Residual([], [turn(), L.Conv1d(8, 8, 1), turn()])], 1, 1),
    "vector": ((4,), lambda: [L.Linear(4, 12), L.Reshape(6, 2)], 0, 1),
}


@pytest.mark.parametrize(("shape", "make", "before", "after"), AXES.values(), ids=AXES)
def test_the_layers_tell_where_the_channels_are(shape, make, before, after):
    model = pg.Sequential(*make(), input_shape=shape)
    assert (model.channel_axis, model.output_channel_axis) == (before, after)


def test_a_file_that_only_flattens_has_its_formats_layout(tmp_path):
    flat = keras_files.model((4, 6), keras_files.layer("Flatten"))
    model = pg.from_keras(keras_files.write(tmp_path, flat))
    model.save(tmp_path / "m")
    assert model.channel_axis == pg.load(tmp_path / "m").channel_axis == model[:1].channel_axis == 1
    net = tflite_files.Net((4, 6), "float32")
    net.dense(net.input, 2)
    assert pg.from_tflite(net.save(tmp_path)).channel_axis == 1


LAST = {
    "gru": ((5, 3), lambda: [L.GRU(3, 4)]),
    "square": ((3, 3), lambda: [L.LSTM(3, 4)]),
    "turned": ((3, 3), lambda: [turn(), L.Conv1d(3, 2, 2)]),
    "image": ((7, 5, 3), lambda: [L.Permute(0, 3, 1, 2), L.Conv2d(3, 2, 2)]),
    "flattened": ((700, 3), lambda: [L.Flatten(), L.Linear(2100, 2)]),
}


@pytest.mark.parametrize(("shape", "make"), LAST.values(), ids=LAST)
def test_last_channels_are_standardized_wherever_the_model_goes(shape, make, tmp_path):
    plain, model = (pg.Sequential(*make(), input_shape=shape) for _ in range(2))
    model.standardize(MEAN, STD).save(tmp_path / "m")
    x = normal(4, *shape) * STD + MEAN
    expected = plain.predict((x - MEAN) / STD)
    rebuilt, pickled = pg.Sequential(*model, input_shape=shape), pickle.loads(pickle.dumps(model))
    for other in (model, pg.load(tmp_path / "m"), pg.fold_batch_norm(model), rebuilt, pickled):
        assert other.channel_axis == len(shape) - 1
        assert np.array_equal(other.standardization, [MEAN, STD])
        assert_allclose(other.predict(x), expected, atol=1e-5)
    assert_allclose(pg.to_int8(model, x).predict(x), expected, atol=0.05)


def test_a_shaped_array_lies_along_the_axis_that_it_shows():
    x, mean = normal(2, 3, 4, 5), normal(3, 4, 5)
    for own in (mean, mean[:1, :, :1], mean[:1, :1], mean[None, :, :1]):
        for layers, order in (([], (0, 1, 2, 3)), ([L.Permute(0, 1, 3, 2)], (0, 1, 3, 2))):
            model = pg.Sequential(*layers, input_shape=(3, 4, 5)).standardize(own, 2)
            model.standardize(*model.standardization)
            assert_allclose(model.predict(x), ((x - own) / 2).transpose(order), rtol=1e-6)


def test_numbers_for_each_step_apply_but_leave_the_channels_where_they_are():
    model, plain = (pg.Sequential(L.GRU(2, 2), input_shape=(3, 2)) for _ in range(2))
    with pytest.warns(UserWarning, match="the channels are axis 1"):
        model.standardize(MEAN, STD)
    x = normal(2, 3, 2)
    assert_allclose(model.predict(x), plain.predict((x - np.c_[MEAN]) / np.c_[STD]), atol=1e-6)
    assert model.channel_axis == 1
    model.channel_axis = 0
    model.standardize(MEAN, STD)
    with pytest.raises(pg.PackgradError, match="channel_axis"):
        model.channel_axis = 2


def test_an_old_checkpoint_keeps_its_scalings_by_step(tmp_path):
    model = pg.load(ROOT / "tests/export/data/by_step.safetensors")
    model.save(tmp_path / "m")
    for other in (model, pg.load(tmp_path / "m"), pg.fold_batch_norm(model)):
        outputs = other.predict(np.arange(8).reshape(1, 4, 2))[0, :, 0]
        assert_allclose(outputs, [10.197891, 20.224483, 29.944923, 39.555717], rtol=1e-6)
        assert other.channel_axis == 1 and other.standardization[0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "change",
    [
        {"scaling_shape": [3]},
        {"scaling_shape": []},
        {"channel_axis": 2},
        {"input_shape": [3, 1, 3]},
    ],
)
def test_a_file_whose_axes_do_not_fit_is_refused(change, tmp_path):
    pg.Sequential(L.Linear(3, 2), input_shape=(5, 3)).standardize(MEAN, STD).save(tmp_path / "m")
    header, document, data = take_apart((tmp_path / "m").read_bytes())
    assert document["version"] == 3
    document["model"] |= change
    (tmp_path / "m").write_bytes(put_together(header, document, data))
    with pytest.raises(pg.FileFormatError):
        pg.load(tmp_path / "m")


def sequence_model():
    return pg.Sequential(L.GRU(2, 4), L.Linear(4, 3), input_shape=(3, 2))


def test_targets_with_their_channels_last_train_as_scaled_ones():
    own, scaled = sequence_model().standardize_targets(MEAN, STD), sequence_model()
    x, y = normal(8, 3, 2), normal(8, 3, 3)
    for model, targets in ((own, y * STD + MEAN), (scaled, y)):
        pg.Trainer(model, pg.SGD(0.1), "mse").fit(x, targets, 2)
    assert_allclose((own.predict(x) - MEAN) / STD, scaled.predict(x), atol=1e-4)


def test_pytorch_scales_the_same_axes():
    torch = pytest.importorskip("torch")
    model = sequence_model().standardize([1, 2], [3, 4]).standardize_targets(MEAN, STD)
    module, x = pg.to_torch(model), normal(2, 3, 2)
    assert_allclose(module(torch.tensor(x)).detach(), model.predict(x), rtol=1e-5)
    back = pg.from_torch(module, (3, 2))
    assert back.channel_axis == 1
    assert_allclose(back.predict(x), model.predict(x), rtol=1e-5)


PASSING = {
    "flatten": [L.Flatten()],
    "several": [L.Dropout(), L.Quantization(), L.Flatten(), L.Reshape(1, 9)],
    "turned": [turn(), L.Flatten()],
    "last step": [L.Select(1, -1)],
    "one target": [L.Slice(2, 1, 2)],
    "padded": [L.Pad((1, 0, 0, 2), 7)],
    "pooled": [turn(), L.AdaptiveMaxPool1d(1)],
    "joined": [L.Concat([], L.Slice(2, 0, 1), dim=2)],
}


@pytest.mark.parametrize("tail", PASSING.values(), ids=PASSING)
def test_layers_that_pass_values_on_keep_the_targets_units(tail, tmp_path):
    old, x = sequence_model().standardize_targets(MEAN, STD), normal(4, 3, 2)
    new = pg.Sequential(*old, *tail, input_shape=(3, 2))
    new.save(tmp_path / "m")
    # This also shows that the given layers got no scaling.
    expected = pg.Sequential(*tail, input_shape=(3, 3)).predict(old.predict(x))
    for model in (new, pg.load(tmp_path / "m"), pg.Sequential(*new, input_shape=(3, 2))):
        assert_allclose(model.predict(x), expected, rtol=1e-6)
    assert pg.Trainer(new, pg.SGD(0.1), "mse").evaluate(x, expected).loss < 1e-8
    new.standardize_targets(None, None)
    assert pg.Sequential(*new, input_shape=(3, 2)).target_standardization is None
    assert old.target_standardization is not None


@pytest.mark.parametrize("last", [L.ReLU, lambda: L.Hardtanh(-999, 999), lambda: L.AvgPool1d(3)])
def test_a_layer_that_would_bend_scaled_targets_is_refused(last):
    old = sequence_model().standardize_targets(MEAN, STD)
    with pytest.warns(UserWarning, match="standardized targets"):
        new = pg.Sequential(*old, last(), input_shape=(3, 2))
    with pytest.raises(pg.CapabilityError, match=r"layer 2 .* put Affine"):
        new.predict(normal(1, 3, 2))
    new.standardize_targets(None, None).predict(normal(1, 3, 2))
