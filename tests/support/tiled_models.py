"""Seeded chains of windows, on wires that are large enough to be cut into tiles."""

import os

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.registry.layer import shapes_through

SEEDS = range(*map(int, os.environ.get("PACKGRAD_SEEDS", "0:12").split(":")))
WIRES = ["float32", "sym:8", "asym:8", "sym:12/16", "asym:11/24", "sym:10/row", "sym_int32:12"]


def _window(rng, dims, channels):
    """A layer, and the channels that it gives."""

    def sizes(most, least=1):
        return tuple(rng.integers(least, most + 1, dims).tolist())

    def layer(name):
        return getattr(L, f"{name}{dims}d")

    outputs, stride = int(rng.integers(2, 9)), sizes(1 if rng.random() < 0.6 else 3)
    match rng.integers(8):
        case 0:
            return layer("Conv")(
                channels, outputs, sizes(4), stride, sizes(4, 0), sizes(2)
            ), outputs
        case 1:
            return layer("Conv")(channels, channels, 3, stride, 1, groups=channels), channels
        case 2:
            return layer("Conv")(channels, outputs, 1, stride), outputs
        case 3:
            return layer("MaxPool")(sizes(3, 2), stride, sizes(1, 0)), channels
        case 4:
            return layer("AvgPool")(sizes(3, 2), stride, sizes(1, 0)), channels
        case 5:
            body = [layer("Conv")(channels, channels, 3, padding=1), L.ReLU()]
            return L.Residual([*body, layer("Conv")(channels, channels, 1)]), channels
        case 6:
            return layer("Conv")(channels, channels, sizes(5), padding="same"), channels
    return L.ReLU(), channels


def tiled_model(seed):
    rng = np.random.default_rng(seed)
    dims, channels = int(rng.integers(1, 3)), int(rng.integers(1, 4))
    shape = (
        channels,
        *(rng.integers(150, 400, 1) if dims == 1 else rng.integers(14, 30, 2)).tolist(),
    )
    layers, channels = [getattr(L, f"Conv{dims}d")(channels, 8, 3, padding=1)], 8
    while len(layers) < 6:
        layer, outputs = _window(rng, dims, channels)
        try:
            shapes_through([*layers, layer], shape)
        except pg.ShapeError:
            continue
        layers, channels = [*layers, layer], outputs
    head = [getattr(L, f"AdaptiveAvgPool{dims}d")(2), L.Flatten(), L.Linear(channels << dims, 3)]
    model = pg.Sequential(*layers, *head, input_shape=shape, seed=seed)
    if seed % 3 == 0:
        model = pg.to_int8(model, rng.standard_normal((8, *shape)))
    else:
        model.set_precision(wires=str(rng.choice(WIRES)), weights=str(rng.choice(WIRES[:2])))
        model.set_precision(saved=rng.choice([None, "sym:12/32"]))
    model[: int(rng.choice([0, 3, 6]))].freeze()
    return model


def at_budgets(model, **options):
    """Trainers of copies: with the least RAM, halfway to the usual, and with that."""

    def trainer(budget):
        return pg.Trainer(model.copy(), pg.SGD(0.1), "mse", budget=budget, **options)

    with pytest.raises(pg.BudgetError) as refusal:
        trainer(0)
    least, usual = refusal.value.least, trainer(None).memory.ram
    return [trainer(budget) for budget in sorted({least, (least + usual) // 2, usual})]
