"""Made-up samples for a model, with which to check or measure it."""

from __future__ import annotations

from typing import Any

import numpy as np

from packgrad.model.graphs import before_standardization, target_scaling
from packgrad.model.losses import Loss
from packgrad.model.scaling import spread
from packgrad.model.sequential import Sequential


def random_samples(model: Sequential, loss: Loss, count: int, seed: int) -> tuple[Any, Any]:
    """Inputs that are near standard normal once standardized, and targets that `loss` takes."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, *model.input_shape))
    if model.standardization is not None and before_standardization(model.layers):
        usual = model.standardization[0].mean()
        gains = [10.0**power for power in range(-3, 4)]
        x *= min(gains, key=lambda gain: abs(model.features(gain * x[:1]).mean() - usual))
    elif model.standardization is not None:
        mean, std = spread(model.facts.input_scaling, model.input_shape)
        x = x * std + mean
    if loss.needs_classes:
        return x, rng.integers(model.output_shape[0], size=count)
    shape = (count, *model.output_shape)
    if loss.is_binary:
        return x, rng.integers(2, size=shape).astype(np.float32)
    mean, std = spread(target_scaling(model), model.output_shape)
    y = rng.standard_normal(shape) * std + mean
    return x, y if loss.needs_targets else None
