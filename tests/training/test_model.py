import pickle

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.trainers import PACKED, labelled, small_model, weight_bytes

X, Y = labelled()


def test_the_seed_and_the_position_decide_the_initial_values():
    assert weight_bytes(small_model()) == weight_bytes(small_model())
    assert weight_bytes(small_model()) != weight_bytes(small_model(seed=1))
    twins = pg.Sequential(L.Linear(3, 3), L.Linear(3, 3), input_shape=3)
    assert weight_bytes(twins[:1]) != weight_bytes(twins[1:])


def test_slices_share_layers_and_compose_to_the_model():
    model = small_model().standardize([1, 2], [3, 4])
    head = model[4:]
    assert (len(head), head[0], head.input_shape) == (2, model[4], (20,))
    assert list(head.state_dict()) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    np.testing.assert_array_equal(head.predict(model[:4].predict(X)), model.predict(X))


@pytest.mark.parametrize("clone", [pg.Sequential.copy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_equal_and_independent(clone):
    model = small_model().set_precision(**PACKED).standardize(1, 2).freeze("0.weight")
    before, predictions = weight_bytes(model), model.predict(X)
    other = clone(model)
    np.testing.assert_array_equal(other.predict(X), predictions)
    assert (other[5].precision, other[0].weight.trainable) == (model[5].precision, False)
    pg.Trainer(other, pg.SGD(0.1)).fit(X, Y)
    assert weight_bytes(model) == before != weight_bytes(other)


def test_a_layer_may_come_twice_only_without_parameters():
    relu, linear = L.ReLU(), L.Linear(3, 3)
    assert len(pg.Sequential(relu, linear, relu, input_shape=3)) == 3
    with pytest.raises(pg.PackgradError, match="twice"):
        pg.Sequential(linear, relu, linear, input_shape=3)


def test_freezing_goes_by_name_or_key():
    model = small_model().freeze("weight").unfreeze("5.weight")
    assert list(pg.Trainer(model, pg.SGD(0.1)).grads()) == [
        "0.bias",
        "4.bias",
        "5.weight",
        "5.bias",
    ]
    with pytest.raises(pg.PackgradError, match="wieght"):
        model.freeze("bias", "wieght")
    assert model[0].bias.trainable


def test_standardizing_applies_to_prediction_and_training():
    mean, std = np.float32([[1], [-2]]), np.float32([[0.5], [4]])
    own, plain = small_model().standardize(mean, std), small_model()
    for model, x in ((own, X), (plain, (X - mean) / std)):
        pg.Trainer(model, pg.SGD(0.1)).fit(x, Y, batch_size=5)
    np.testing.assert_allclose(own.predict(X), plain.predict((X - mean) / std), atol=1e-5)


@pytest.mark.parametrize("wires", ["float32", "sym:4", "asym:8/8"])
def test_a_prediction_does_not_depend_on_its_neighbours(wires):
    model = small_model().set_precision(wires=wires, rounding="stochastic")
    crowd = np.concatenate([1000 * X, X[:1]])
    np.testing.assert_array_equal(model.predict(crowd)[-1:], model.predict(X[:1]))


def test_prediction_follows_every_change_to_the_model():
    model = small_model()
    for change in (
        lambda: model.load_state_dict(small_model(seed=1).state_dict()),
        lambda: model[4:].set_precision(weights="sym:3"),
        lambda: model.standardize(1, 2),
        lambda: setattr(model[5].bias, "value", [1, 2, 3]),
        lambda: pg.Trainer(model, pg.SGD(0.5)).fit(X, Y),
    ):
        before = model.predict(X)
        change()
        assert (model.predict(X) != before).any()
        np.testing.assert_array_equal(model.predict(X), model.copy().predict(X))


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ({"5.bias": np.zeros(4)}, pg.ShapeError),
        ({"9.bias": np.zeros(3)}, pg.ShapeError),
        ({"5.bias": [0, np.nan, 0]}, pg.NonFiniteError),
    ],
)
def test_a_state_dict_loads_wholly_or_not_at_all(entry, error):
    model = small_model()
    with pytest.raises(error, match=next(iter(entry))):
        model.load_state_dict(small_model(seed=1).state_dict() | entry)
    assert weight_bytes(model) == weight_bytes(small_model())


def test_classes_name_each_output_once():
    model = small_model()
    model.classes = np.array(["sit", "walk", "run"])
    for names in (["a", "b"], ["a", "a", "b"], "abc"):
        with pytest.raises(pg.PackgradError, match="class"):
            model.classes = names
    assert model.classes == model[4:].classes == ["sit", "walk", "run"]
    assert model[:4].classes is None
