"""A small problem to search on."""

import numpy as np

import packgrad as pg
from packgrad import layers as L

SWEEP = [{}, {"weights": "sym:4/64", "grads": "sym:8/64", "state": "sym:8/64"}, {"freeze": 2}]


def small_model(seed=0):
    layers = (L.Linear(8, 48), L.ReLU(), L.Dropout(0.1), L.Linear(48, 3))
    return pg.Sequential(*layers, input_shape=8, seed=seed)


def blobs(count=120, seed=0):
    y = np.arange(count) % 3
    x = np.random.default_rng(seed).normal(size=(count, 8)) + 2.5 * np.eye(3, 8)[y]
    return x.astype(np.float32), y


def sgd(lr=0.05):
    return pg.SGD(lr, momentum=0.9)


def weights(model):
    return {key: value.tobytes() for key, value in model.state_dict().items()}
