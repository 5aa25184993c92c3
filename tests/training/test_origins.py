"""Models that are made of a standardized model's layers."""

import pickle

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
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
