"""BatchNorm layers that do something."""

import numpy as np

from packgrad import layers as L
from packgrad.registry.layer import walk


def with_statistics(model, seed=0):
    """Gives every BatchNorm random values, with some negative gains among them."""
    rng = np.random.default_rng(seed)
    for _, layer in walk(model):
        if isinstance(layer, L.BatchNorm1d | L.BatchNorm2d):
            for name, parameter in layer.parameters().items():
                signs = 1 if name == "running_var" else rng.choice([-1, 1], parameter.shape)
                parameter.value = signs * rng.uniform(0.3, 1.5, parameter.shape)
    return model
