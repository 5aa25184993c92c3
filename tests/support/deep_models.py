"""Models whose arena is mostly what backward keeps, so that a tight budget has to recompute."""

import numpy as np

import packgrad as pg
from packgrad import layers as L


def _dense(*between, **precision):
    layers = [layer for _ in range(7) for layer in (L.Linear(12, 12), *(b() for b in between))]
    model = pg.Sequential(*layers, L.Flatten(), L.Linear(240, 3), input_shape=(20, 12))
    return model.set_precision(**precision)


def _convolutional(block):
    layers = [layer for _ in range(5) for layer in block()]
    head = (L.AdaptiveAvgPool1d(2), L.Flatten(), L.Linear(8, 3))
    return pg.Sequential(L.Conv1d(2, 4, 3, padding=1), *layers, *head, input_shape=(2, 96))


def _plain():
    return L.Conv1d(4, 4, 3, padding=1), L.ReLU(), L.Conv1d(4, 4, 1), L.ReLU()


def _residual():
    norm = L.BatchNorm1d(4, statistics="running")
    return L.Residual([*_plain()[:2], L.MaxPool1d(3, 1, 1), L.Conv1d(4, 4, 1), norm]), L.Tanh()


#: Each with whether a tight budget leaves the order of all its sums alone.
DEEP_MODELS = {
    "dropout": (lambda: _dense(L.ReLU, lambda: L.Dropout(0.2)), True),
    "noisy wires": (lambda: _dense(L.LeakyReLU, wires="asym:6", rounding="stochastic"), False),
    "norms": (lambda: _dense(lambda: L.LayerNorm(12), L.GELU), True),
    "integer": (lambda: _dense(L.ReLU, arithmetic="sym_int32", wires="sym_int32:12"), True),
    "residual": (lambda: _convolutional(_residual), False),
    "packed": (lambda: _convolutional(_plain).set_precision(wires="sym:8"), False),
    "int8": (
        lambda: pg.to_int8(
            _convolutional(_plain), np.random.default_rng(0).normal(size=(8, 2, 96))
        ),
        False,
    ),
}
