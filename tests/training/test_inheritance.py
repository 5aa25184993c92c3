"""Models that are made of a standardized model's layers."""

import copy
import pickle

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.model.facts import DataFacts
from support.trainers import normal, small_model

pytestmark = pytest.mark.filterwarnings("error")
SHAPE, X = (2, 12), 50 + 10 * normal(8, 2, 12)


@pytest.fixture
def old():
    return small_model().standardize([50, 51], 10)


TAKEN = {
    "model": lambda m: m,
    "layers": lambda m: m.layers,
    "slices": lambda m: [*m[:2], *m[2:]],
    "items": lambda m: [m[i] for i in range(len(m))],
    "copy": lambda m: m.copy(),
    "pickle": lambda m: pickle.loads(pickle.dumps(m)),
    "twice": lambda m: pg.Sequential(*m, input_shape=SHAPE),
}


@pytest.mark.parametrize("take", TAKEN.values(), ids=TAKEN)
def test_the_standardization_is_kept(old, take):
    new = pg.Sequential(*take(old), input_shape=SHAPE)
    assert np.array_equal(new.predict(X), old.predict(X))


def test_a_loaded_model_keeps_it_under_a_new_head(old, tmp_path):
    old.save(tmp_path / "m")
    new = pg.Sequential(*pg.load(tmp_path / "m")[:-1], L.Linear(20, 5), input_shape=SHAPE)
    assert np.array_equal(new[:-1].predict(X), old[:-1].predict(X))


def test_models_that_share_layers_each_hand_on_their_own(old):
    plain = pg.Sequential(*old, input_shape=SHAPE).standardize(None, None)
    other = pg.Sequential(*old, input_shape=SHAPE).standardize(1, 2)
    for model in (old, plain, other):
        new = pg.Sequential(*model, input_shape=SHAPE)
        assert np.array_equal(new.predict(X), model.predict(X))
    assert plain.standardization is None


def test_later_layers_take_features_as_they_are(old):
    head = pg.Sequential(*old[1:], input_shape=old[1:].input_shape)
    assert np.array_equal(head.predict(old[:1].predict(X)), old.predict(X))


LOST = {
    "in front": lambda m: [L.Dropout(), *m],
    "new first": lambda m: [L.Conv1d(2, 4, 3), *m[1:]],
    "nested": lambda m: [L.Residual(m[0], L.Conv1d(2, 4, 3))],
}


@pytest.mark.parametrize("take", LOST.values(), ids=LOST)
def test_a_lost_standardization_warns_once_unless_one_is_set(old, take):
    for use in (lambda m: m.predict(X), lambda m: pg.Trainer(m, pg.SGD(0.1), "mse")):
        new = pg.Sequential(*take(old), input_shape=SHAPE)
        with pytest.warns(UserWarning, match="comes from a standardized model"):
            use(new)
        use(new)
    pg.Sequential(*take(old), input_shape=SHAPE).standardize(*old.standardization).predict(X)


def test_inputs_that_are_standardized_by_hand_warn(old):
    with pytest.warns(UserWarning, match="look standardized already"):
        pg.Sequential(*old, input_shape=SHAPE).predict((X - 50) / 10)


def test_what_a_new_model_inherits_does_not_depend_on_what_ran(old):
    layers = list(old)
    other = pg.Sequential(*layers, input_shape=SHAPE).standardize(1, 2)
    for use in (lambda: None, lambda: other.predict(X), lambda: other.layers):
        use()
        assert np.array_equal(pg.Sequential(*layers, input_shape=SHAPE).predict(X), old.predict(X))


def test_layers_that_no_model_handed_out_carry_nothing():
    layers = [L.Flatten(), L.Linear(24, 2)]
    model = pg.Sequential(*layers, input_shape=SHAPE).standardize(1, 2).standardize_targets(3, 4)
    model.predict(X)
    assert pg.Sequential(*layers, input_shape=SHAPE).facts == DataFacts()


@pytest.mark.parametrize("share", [lambda m: pg.Sequential(*m, input_shape=SHAPE), lambda m: m[:]])
def test_a_target_scaling_is_one_models_own(old, share):
    before, other = old.predict(X), share(old)
    other.standardize_targets(100, 10)
    assert np.array_equal(old.predict(X), before)
    np.testing.assert_allclose(other.predict(X), 100 + 10 * before, rtol=1e-6)
    assert np.array_equal(share(other).predict(X), other.predict(X))


def test_a_slice_that_ends_where_a_regression_model_did_has_its_units(old):
    longer = pg.Sequential(*old.standardize_targets(100, 10), L.Flatten(), input_shape=SHAPE)
    assert np.array_equal(longer[:-1].predict(X), old.predict(X))


def test_a_target_scaling_that_does_not_fit_is_refused():
    old = pg.Sequential(L.Linear(2, 3), L.Flatten(), input_shape=2).standardize_targets(1, 2)
    with pytest.raises(pg.ShapeError, match=r"old_model\[:\].standardize_targets\(None, None\)"):
        pg.Sequential(L.Linear(2, 4), old[-1], input_shape=2)
    last = old[:].standardize_targets(None, None)[-1]
    assert pg.Sequential(L.Linear(2, 4), last, input_shape=2).target_standardization is None


def test_a_change_to_a_handed_out_layer_reaches_every_model_that_has_it():
    layer = L.Linear(2, 3)
    model = pg.Sequential(layer, input_shape=2).standardize(1, 2)
    other, x = pg.Sequential(*model, input_shape=2), normal(4, 2)
    before = other.predict(x)
    assert type(model[0]) is L.Linear and model[0] is model[0] and {model[0], other[0]} == {layer}
    model[0].set_precision(wires="sym:2")
    assert layer.precision == model[0].precision != pg.registry.Precision()
    assert not np.array_equal(other.predict(x), before)


def test_copies_of_handed_out_layers_are_independent_and_standardized(old):
    new = pg.Sequential(*copy.deepcopy(old.layers), input_shape=SHAPE)
    before = old.predict(X)
    assert np.array_equal(new.predict(X), before)
    new.set_precision(weights="sym:2", wires="sym:2")
    assert np.array_equal(old.predict(X), before)
