"""A small model, data for it, and ways to compare training byte for byte."""

import numpy as np

import packgrad as pg
from packgrad import layers as L

PACKED = {"weights": "sym:8/16", "grads": "sym:4/16"}


def small_model(*tail, seed=0):
    """Layers 0, 4 and 5 have parameters."""
    body = (L.Conv1d(2, 4, 3), L.ReLU(), L.MaxPool1d(2), L.Flatten(), L.LayerNorm(20))
    return pg.Sequential(*body, L.Linear(20, 3), *tail, input_shape=(2, 12), seed=seed)


def small_trainer(packed=False, **options):
    model = small_model().set_precision(**(PACKED if packed else {}))
    state = "sym:8/16" if packed else "float32"
    return pg.Trainer(model, pg.SGD(0.05, momentum=0.9, state=state), **options)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def labelled(count=20, shape=(2, 12), seed=0):
    """Samples, and labels from 0 to 2 that can be learnt from them."""
    x = normal(count, *shape, seed=seed)
    return x, x.reshape(count, -1)[:, :3].argmax(axis=1)


def stored(tensor):
    return tensor.data.tobytes(), tensor.scale.tobytes(), tensor.zero_point.tobytes()


def weight_bytes(model):
    return [stored(p.value) for layer in model for p in layer.parameters().values()]


def grad_bytes(trainer):
    return {key: stored(tensor) for key, tensor in trainer.grads().items()}
