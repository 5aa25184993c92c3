"""Seeded chains of all kinds of layers, on wires that are large enough to be cut into tiles."""

import os

import numpy as np

import packgrad as pg
from packgrad import layers as L
from packgrad.graph.planning.memory import device_plan, ram_of
from packgrad.model.losses import LOSSES
from packgrad.registry.layer import shapes_through
from packgrad.training.graphs import training_graph


def seeds(usual):
    chosen = os.environ.get("PACKGRAD_SEEDS")
    return range(*map(int, chosen.split(":"))) if chosen else usual


USUAL_SEEDS = (0, 1, 2, 3, 4, 8)
WIRES = ["float32", "sym:8", "asym:8", "sym:12/16", "asym:11/24", "sym:10/row", "sym_int32:12"]


def _drawn_layer(rng, shape, windows_only):
    channels, dims = shape[0], len(shape) - 1

    def sizes(most, least=1):
        return tuple(rng.integers(least, most + 1, dims).tolist())

    def layer(name):
        return getattr(L, f"{name}{dims}d")

    conv, outputs = layer("Conv"), int(rng.integers(2, 9))
    stride, groups = sizes(1 if rng.random() < 0.6 else 3), 2 - channels % 2
    windows = [
        lambda: conv(channels, outputs, sizes(4), stride, sizes(4, 0), sizes(2)),
        lambda: conv(channels, channels, 3, stride, 1, groups=channels),
        lambda: conv(channels, groups * 3, 3, stride, 1, groups=groups),
        lambda: conv(channels, outputs, 1, stride),
        lambda: conv(channels, channels, sizes(5), padding="same"),
        lambda: layer("MaxPool")(sizes(3, 2), stride, sizes(1, 0)),
        lambda: layer("AvgPool")(sizes(3, 2), stride, sizes(1, 0)),
        lambda: L.Residual(
            [conv(channels, channels, 3, padding=1), L.ReLU(), conv(channels, channels, 1)]
        ),
        L.ReLU,
    ]
    others = [
        lambda: layer("BatchNorm")(channels),
        lambda: layer("BatchNorm")(channels, statistics="running"),
        lambda: L.GroupNorm(groups, channels),
        lambda: L.LayerNorm(shape[-1]),
        lambda: L.Pad(rng.integers(-1, 3, 2 * dims).tolist(), 0.5),
        lambda: L.Permute(0, 1, 3, 2) if dims == 2 else L.Softmax(),
        lambda: L.Dropout(0.25),
        lambda: L.Linear(shape[-1], shape[-1] // 2) if dims == 2 else L.Tanh(),
        lambda: layer("AdaptiveAvgPool")([2 * size // 3 for size in shape[1:]]),
        lambda: (
            L.ConvTranspose1d(channels, 2 * groups, 3, 2, groups=groups) if dims == 1 else L.GELU()
        ),
    ]
    makers = windows if windows_only or rng.random() < 0.4 else others
    return makers[rng.integers(len(makers))]()


def float_model(seed):
    """Even seeds have only windows, which can form pipelines."""
    rng = np.random.default_rng(seed)
    dims, channels = int(rng.integers(1, 3)), int(rng.integers(1, 4))
    sides = rng.integers(150, 400, 1) if dims == 1 else rng.integers(14, 30, 2)
    start = (channels, *sides.tolist())
    layers, shape = [getattr(L, f"Conv{dims}d")(channels, 8, 3, padding=1)], (8, *start[1:])
    while len(layers) < 6:
        try:
            layer = _drawn_layer(rng, shape, windows_only=seed % 2 == 0)
            shape = shapes_through([layer], shape)[-1]
        except (pg.ShapeError, pg.ArgumentError):
            continue
        layers.append(layer)
    head = [getattr(L, f"AdaptiveAvgPool{dims}d")(2), L.Flatten(), L.Linear(shape[0] << dims, 3)]
    model = pg.Sequential(*layers, *head, input_shape=start, seed=seed)
    if rng.random() < 0.4:
        model.standardize(np.arange(channels), 1 + np.arange(channels))
    return model


def tiled_model(seed):
    model, rng = float_model(seed), np.random.default_rng([seed, 1])
    if seed % 6 == 0:
        model = pg.to_int8(model, rng.standard_normal((8, *model.input_shape)))
    else:
        wires = str(rng.choice(WIRES[seed % 2 :]))
        model.set_precision(wires=wires, weights=str(rng.choice(WIRES[:2])))
        model.set_precision(saved=rng.choice([None, "sym:12/32"]))
    model[: int(rng.choice([0, 0, 3] if seed % 2 else [0, 3, 6]))].freeze()
    return model


def plan_of(model, budget):
    return device_plan(training_graph(model, LOSSES["mse"], pg.SGD(0.1), 1), budget)


def at_budgets(model, **options):
    """Trainers of copies: with the least RAM, halfway to the usual, and with that."""

    def trainer(budget):
        return pg.Trainer(model.copy(), pg.SGD(0.1), "mse", budget=budget, **options)

    free = trainer(None)
    least, usual = ram_of(device_plan(free.plan.recorded, 0)), free.memory.ram
    return [trainer(budget) for budget in sorted({least, (least + usual) // 2, usual})]
