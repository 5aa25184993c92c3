"""Training speed beside the peers."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

import packgrad as pg
from bench import contenders
from bench.contenders import BATCH, Array, Contender
from packgrad.registry.precision import role_of
from packgrad.workloads import MODELS

# Who trains, and how many samples it holds at once. Ours go by the name of their profile.
Entrant = tuple[str, int]


class Race(NamedTuple):
    model: str
    ours: Entrant
    peer: Entrant
    #: The peer's time over ours, at least.
    target: float


RACES = [
    Race("har", ("float", 1), ("JAX", 64), 1.7),
    Race("har", ("float", 1), ("PyTorch", 1), 17),
    Race("har", ("float", 1), ("PyTorch", 64), 1),
    Race("har", ("packed", 1), ("JAX", 64), 1.25),
    Race("har", ("packed", 1), ("PyTorch", 1), 8),
    Race("har", ("packed", 1), ("PyTorch", 64), 1),
    Race("har", ("integer", 1), ("JAX", 64), 1.25),
    Race("mlp", ("float", 64), ("JAX", 64), 1.3),
    Race("mlp", ("packed", 1), ("PyTorch", 1), 8),
    Race("kws", ("float", 1), ("PyTorch", 64), 2),
    Race("odd", ("float", 1), ("PyTorch", 1), 10),
    Race("odd", ("float", 64), ("PyTorch", 64), 2),
    Race("ds_cnn", ("float", 1), ("PyTorch", 64), 1.5),
    Race("resnet8", ("float", 1), ("PyTorch", 64), 1.5),
    Race("gru", ("float", 1), ("PyTorch", 64), 1),
    Race("lstm", ("float", 1), ("PyTorch", 64), 1),
]
# Samples and epochs in one timed run, which must be long beside the cost of starting it.
RUNS = {"har": (512, 2), "mlp": (512, 6), "odd": (512, 1), "gru": (512, 1), "lstm": (512, 1)}
# How far one step may end from the first peer's, relative to the step. Stochastic rounding to 8
# bits is noise larger than one step, so those profiles are compared by their gradient.
FLOAT_TOLERANCE, QUANTIZED_TOLERANCE = 2e-3, 0.25


def _enter(model: pg.Sequential, entrant: Entrant) -> Contender:
    name, at_once = entrant
    if name == "JAX":
        return contenders.jax_jit(model)
    if name == "PyTorch":
        return contenders.pytorch(model, at_once)
    return contenders.ours(model, name, at_once)


def _first_update(model: pg.Sequential, entrant: Entrant, x: Array, y: Array) -> Array:
    start = model.state_dict()
    profile = contenders.PROFILES.get(entrant[0])
    if profile is not None and profile.fields:
        copy = model.copy()
        trainer = pg.Trainer(copy, profile.apply(copy), micro_batch=entrant[1])
        trainer.backward(x, y)
        steps = {k: -contenders.LR * g.numpy() / len(x) for k, g in trainer.grads().items()}
    else:
        contender = _enter(model, entrant)
        contender.train(x, y)
        weights = contender.weights()
        steps = {key: weights[key] - value for key, value in start.items()}
    return np.concatenate([step.ravel() for step in steps.values()])


def _check_same_update(name: str, entrants: list[Entrant]) -> None:
    model = MODELS[name]()
    x, y = contenders.random_data(model, BATCH)
    expected = _first_update(model, ("PyTorch", BATCH), x, y)
    for entrant in entrants:
        error = np.linalg.norm(_first_update(model, entrant, x, y) - expected)
        quantized = entrant[0] in ("packed", "integer")
        tolerance = QUANTIZED_TOLERANCE if quantized else FLOAT_TOLERANCE
        if not error <= tolerance * np.linalg.norm(expected):
            raise SystemExit(f"{entrant} computes another update of {name} than PyTorch")


def microseconds(name: str, entrants: list[Entrant], rounds: int) -> dict[Entrant, float]:
    """Each entrant's best time per training sample on one model."""
    _check_same_update(name, entrants)
    model = MODELS[name]()
    samples, epochs = RUNS.get(name, (2 * BATCH, 1))
    x, y = contenders.random_data(model, samples)
    runs = {entrant: partial(_enter(model, entrant).train, x, y, epochs) for entrant in entrants}
    return {k: 1e6 * t / samples / epochs for k, t in contenders.best_times(runs, rounds).items()}


def multiply_adds(model: pg.Sequential) -> int:
    """In one sample's three passes through every Linear, convolution and recurrence."""
    total, passes = 0, 2  # the first has no input gradient
    x = np.zeros((1, *model.input_shape), np.float32)
    probes = pg.Trainer(model, pg.SGD(0)).trace(x, [0])
    for key, weight in model.state_dict().items():
        output = probes[key.rpartition(".")[0] + ".fwd"]
        if key.endswith(".weight") and weight.ndim > 1 and weight.shape != output.shape[1:]:
            total += passes * output.size * weight[0].size
            passes = 3
        elif role_of(key.rpartition(".")[2]) == "weight" and not key.endswith(".weight"):
            total += passes * output.shape[1] * weight.size
            passes = 3
    return total
