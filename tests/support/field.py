"""Small models and trainers for new classes, anomalies, regression and weighted classes."""

import numpy as np

import packgrad as pg
from packgrad import layers as L


def net(*tail, outputs=3, seed=0):
    layers = L.Conv1d(2, 5, 3), L.ReLU(), L.AvgPool1d(2), L.Flatten(), L.Linear(15, outputs)
    return pg.Sequential(*layers, *tail, input_shape=(2, 8), seed=seed)


def autoencoder():
    layers = L.Flatten(), L.Linear(16, 3), L.Tanh(), L.Linear(3, 16)
    return pg.Sequential(*layers, input_shape=(2, 8)).standardize([1, -1], [2, 0.5])


def clusters(count, classes=3, seed=0):
    y = np.arange(count) % classes
    centres = np.random.default_rng(99).standard_normal((8, 2, 8))
    noise = np.random.default_rng(seed).standard_normal((count, 2, 8))
    return (centres[y] + 0.3 * noise).astype(np.float32), y


def head_only(model):
    model[:4].freeze()
    return model


def _uneven():
    model = net()
    model[0].set_lr_factor(0.25)
    return model


def _sgd(**options):
    return pg.SGD(0.05, 0.9, **options)


FIELD_TRAINERS = {
    "weights": lambda: pg.Trainer(net(), _sgd(), class_weight=[0.5, 2, 3]),
    "weights, smoothing, softmax and clip": lambda: pg.Trainer(
        net(L.Softmax()), _sgd(clip=0.1), class_weight=[0.5, 2, 3], label_smoothing=0.1
    ),
    "weights online": lambda: pg.Trainer(net(), _sgd(), online=True, class_weight=[0.5, 2, 3]),
    "binary": lambda: pg.Trainer(net(), _sgd(), "binary_cross_entropy"),
    "binary with all": lambda: pg.Trainer(
        net(L.Sigmoid()),
        _sgd(),
        "binary_cross_entropy",
        class_weight=[1, 2, 3],
        label_smoothing=0.2,
    ),
    "huber": lambda: pg.Trainer(net().standardize_targets([1, 0, -2], [2, 1, 3]), _sgd(), "huber"),
    "added classes": lambda: pg.Trainer(
        net(L.Softmax(), outputs=2).add_classes("a", "b", "c"), _sgd(), label_smoothing=0.1
    ),
    "factors": lambda: pg.Trainer(_uneven(), pg.AdamW(0.05)),
    "factors online": lambda: pg.Trainer(_uneven(), _sgd(), online=True),
}
