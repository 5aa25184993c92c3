"""A layer changed after it was made is followed or refused, and never ignored."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L

x = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)
y = np.arange(8) % 4


def model_with(middle):
    return pg.Sequential(L.Linear(4, 4), middle, L.Linear(4, 4), input_shape=4)


def test_the_pytorch_twin_is_the_layer_as_it_is_now():
    torch = pytest.importorskip("torch")
    model = model_with(L.LeakyReLU(np.float32(0.01)))
    model[1].negative_slope, model[2].bias = 0.5, None
    twin = pg.to_torch(model)
    assert list(twin.state_dict()) == list(model.state_dict())
    np.testing.assert_allclose(twin(torch.from_numpy(x)).detach(), model.predict(x), atol=1e-6)


def test_arguments_hold_plain_numbers():
    assert type(L.AdaptiveAvgPool2d(np.int64(1)).arguments["output_size"]) is int


@pytest.mark.parametrize("name", ["requires_grad", "data"])
def test_pytorchs_spellings_are_refused_and_not_swallowed(name):
    with pytest.raises(pg.PackgradError, match="`trainable` or `value`"):
        setattr(L.Linear(2, 2).weight, name, False)


def test_a_layer_has_no_trainable_switch():
    with pytest.raises(pg.PackgradError, match="freeze"):
        L.Linear(2, 2).trainable = False


def test_a_weight_cannot_be_tied_or_reshaped_by_assignment():
    model = model_with(L.ReLU())
    with pytest.raises(pg.ShapeError, match="weight has shape"):
        model[0].weight = L.Linear(2, 8).weight
    model[2].weight = model[0].weight
    with pytest.raises(pg.PackgradError, match="same parameter"):
        pg.Trainer(model, pg.SGD(0.1))


def test_a_change_of_the_output_shape_or_to_a_bad_value_is_named():
    model = pg.Sequential(L.Conv1d(1, 1, 1), input_shape=(1, 4))
    model[0].stride = (2,)
    with pytest.raises(pg.ShapeError, match="a change to a layer"):
        model.predict(x[:, None])
    model = model_with(L.Dropout())
    model[1].p = 2
    with pytest.raises(pg.PackgradError, match=r"layer 1 \(Dropout\): p must be"):
        pg.Trainer(model, pg.SGD(0.1))


def test_a_residual_does_not_drop_a_models_standardization():
    with pytest.raises(pg.PackgradError, match="standardized"):
        L.Residual(model_with(L.ReLU()).standardize(5, 2))
