"""What a model knows about its data is one value, which only that model's own changes replace."""

import dataclasses

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.trainers import normal

X = normal(16, 4)


def autoencoder():
    return pg.Sequential(L.Linear(4, 2), L.Linear(2, 4), input_shape=4).standardize(1, 2)


def test_facts_cannot_be_changed_in_place():
    model, names = autoencoder(), list("abcd")
    model.facts = model.facts.replace(columns=names, classes=names)
    before = model.facts
    names.clear()
    model.standardization[0][:] = 7
    with pytest.raises(dataclasses.FrozenInstanceError):
        before.sample_rate = 1
    assert model.facts.columns == model.facts.classes == tuple("abcd")
    assert model.standardization[0].tolist() == [1] * 4
    model.standardize(3, 4).threshold = 5
    assert before.threshold is None and before.input_scaling != model.facts.input_scaling


def test_assigned_facts_take_effect_in_a_model_that_has_predicted():
    model, other = autoencoder(), autoencoder().standardize(3, 4).standardize_targets(5, 6)
    model.predict(X)
    model.facts = other.facts
    assert np.array_equal(model.predict(X), other.predict(X))


@pytest.mark.parametrize(
    "change",
    [
        {"classes": ["a"]},
        {"channel_axis": 1},
        {"threshold": -1},
        {"sample_rate": "fast"},
        {"hop": 0},
        {"events": 0.9},
        {"columns": "abcd"},
        {"input_scaling": (1, 2)},
        {"input_scaling": pg.Sequential(input_shape=3).standardize(0, 1).facts.input_scaling},
    ],
    ids=lambda change: next(iter(change)),
)
def test_facts_that_cannot_describe_the_model_change_nothing(change):
    model = autoencoder()
    before = model.facts
    with pytest.raises(pg.PackgradError):
        model.facts = before.replace(normal_labels=["idle"], **change)
    assert model.facts == before


def test_restoring_a_snapshot_brings_back_one_models_threshold_and_scaling():
    model = autoencoder()
    trainer = pg.Trainer(model, pg.SGD(0.01), "reconstruction")
    threshold = trainer.calibrate(X)
    snapshot, before = trainer.snapshot(), model.facts
    assert snapshot.tensors["threshold"].numpy().tolist() == [threshold]
    model.standardize(3, 4).threshold = 99
    other, later = pg.Sequential(*model, input_shape=4), model.facts
    trainer.restore(snapshot)
    assert model.facts == before and model.threshold == threshold
    assert later.threshold == 99
    assert other.standardization[0].tolist() == [3] * 4
    assert pg.Sequential(*model, input_shape=4).standardization[0].tolist() == [1] * 4
