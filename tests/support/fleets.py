"""Small learners, and lessons in which each class lies along an axis of its own."""

import numpy as np

import packgrad as pg
from packgrad import layers as L


def lessons(classes, each, seed=0):
    y = np.tile(list(classes), each)
    x = np.random.default_rng(seed).normal(size=(len(y), 6)) / 4 + 2 * np.eye(6)[y]
    return x.astype(np.float32), y


def model(seed=0):
    network = pg.Sequential(L.Linear(6, 16), L.Tanh(), L.Linear(16, 3), input_shape=6, seed=seed)
    network.classes = ["a", "b", "c"]
    return network


def teachable(seed=0, budget=None):
    return pg.Teachable(model(seed), *lessons(range(3), 30), spare=2, budget=budget)


def detector(x=None):
    return pg.Detector(pg.Sequential(L.Flatten(), input_shape=6), x)


def taught(start, *each):
    learner = start.copy()
    for own in each:
        learner.teach(*own)
    return learner
