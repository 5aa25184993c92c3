"""Models that answer to bursts in a signal of two channels, and such signals."""

import numpy as np

import packgrad as pg
from packgrad import layers as L

WINDOW, HOP = 24, 4
CLASSES = ["idle", "tap", "knock"]


def front():
    return pg.Sequential(L.AdaptiveMaxPool1d(1), L.Flatten(), input_shape=(2, WINDOW))


def classifier(*last, classes=CLASSES):
    """Each of the last two classes wins once its channel has passed 1 within the window."""
    model = pg.Sequential(*front(), L.Linear(2, len(classes)), *last, input_shape=(2, WINDOW))
    weight, bias = np.array([[0, 0], [8, 0], [0, 8]]), np.array([0, -8, -8])
    rows = slice(3) if len(classes) == 3 else slice(1, 1 + len(classes))
    model.load_state_dict({"2.weight": weight[rows], "2.bias": bias[rows]})
    model.classes = classes
    return model


def signal(count, bursts, seed=0):
    """Noise with, for each (row, channel, height), a burst of three rows."""
    rows = np.random.default_rng(seed).normal(0, 0.1, (count, 2)).astype(np.float32)
    for row, channel, height in bursts:
        rows[row : row + 3, channel] += height
    return rows


def windows(kinds, seed=0):
    """One of each class in `kinds`."""
    bursts = [(WINDOW * i + 10, kind - 1, 2) for i, kind in enumerate(kinds) if kind]
    return pg.data.windows(signal(WINDOW * len(kinds), bursts, seed), WINDOW, WINDOW)


def teachable():
    kinds = [0, 1, 2] * 30
    learner = pg.Teachable(classifier(), windows(kinds), kinds)
    learner.teach(windows(kinds, seed=1), kinds)
    return learner


def detector(fitted):
    learner = pg.Detector(front(), windows([0] * 100) if fitted else None)
    learner.teach(windows([0] * 100, seed=1))
    return learner
