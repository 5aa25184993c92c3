"""Each contender trains its own copy of one model: cross-entropy, SGD with momentum."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import packgrad as pg
from packgrad.workloads import PROFILES

BATCH, LR, MOMENTUM = 64, 0.01, 0.9
# The labels are random.
warnings.filterwarnings("ignore", "the model does no better")

Array = NDArray[Any]


class Contender(NamedTuple):
    #: `train(x, y, epochs=1)` takes a step for each batch, and returns once the last is done.
    train: Callable[..., object]
    weights: Callable[[], dict[str, Array]]


def ours(model: pg.Sequential, profile: str, at_once: int) -> Contender:
    model = model.copy()
    trainer = pg.Trainer(model, PROFILES[profile].apply(model, LR), micro_batch=at_once)
    return Contender(
        lambda x, y, epochs=1: trainer.fit(x, y, epochs, BATCH, shuffle=False, progress=False),
        model.state_dict,
    )


def pytorch(model: pg.Sequential, at_once: int) -> Contender:
    import torch

    module = pg.to_torch(model)
    optimizer = torch.optim.SGD(module.parameters(), LR, MOMENTUM)

    def train(x: Array, y: Array, epochs: int = 1) -> None:
        inputs, labels = torch.from_numpy(x), torch.from_numpy(y)
        for start in list(range(0, len(x), at_once)) * epochs:
            part = slice(start, start + at_once)
            loss = torch.nn.functional.cross_entropy(module(inputs[part]), labels[part])
            (loss if at_once == BATCH else loss * (at_once / BATCH)).backward()
            if part.stop % BATCH == 0:
                optimizer.step()
                optimizer.zero_grad()

    return Contender(train, lambda: {k: v.numpy() for k, v in module.state_dict().items()})


def jax_jit(model: pg.Sequential) -> Contender:
    """The whole step under `jit`, channels last and pools as reshapes, which is XLA's best."""
    import jax
    import jax.numpy as jnp

    def apply(layer: Any, weight: Any, bias: Any, x: Any) -> Any:
        name = type(layer).__name__
        if name == "Conv1d":
            layout = ("NHC", "OIH", "NHC")
            return jax.lax.conv_general_dilated(x, weight, (1,), "SAME", None, None, layout) + bias
        if name in ("MaxPool1d", "AvgPool1d"):
            windows = x.reshape(len(x), -1, layer.kernel_size[0], x.shape[-1])
            return windows.max(2) if name == "MaxPool1d" else windows.mean(2)
        if name == "Flatten":
            return x.swapaxes(1, 2).reshape(len(x), -1)
        return {"Linear": lambda: x @ weight.T + bias, "ReLU": lambda: jax.nn.relu(x)}[name]()

    def loss(weights: Any, x: Any, y: Any) -> Any:
        x = jnp.moveaxis(x, 1, -1)
        for i, layer in enumerate(model):
            x = apply(layer, weights.get(f"{i}.weight"), weights.get(f"{i}.bias"), x)
        return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], axis=1).mean()

    def step(weights: Any, velocity: Any, x: Any, y: Any) -> Any:
        grads = jax.grad(loss)(weights, x, y)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, grads)
        return jax.tree.map(lambda w, v: w - LR * v, weights, velocity), velocity

    compiled = jax.jit(step, donate_argnums=(0, 1))
    start = jax.tree.map(jnp.array, model.state_dict())
    state = [start, jax.tree.map(jnp.zeros_like, start)]
    on_device: dict[int, list[Any]] = {}

    def train(x: Array, y: Array, epochs: int = 1) -> None:
        if len(x) not in on_device:  # so that, once warm, JAX pays for no transfer
            parts = [slice(i, i + BATCH) for i in range(0, len(x), BATCH)]
            on_device[len(x)] = [(jnp.asarray(x[p]), jnp.asarray(y[p])) for p in parts]
        for batch in on_device[len(x)] * epochs:
            state[:] = compiled(*state, *batch)
        jax.block_until_ready(state)

    return Contender(train, lambda: jax.tree.map(np.array, state[0]))


def random_data(model: pg.Sequential, count: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, *model.input_shape), np.float32)
    return x, rng.integers(model.output_shape[0], size=count)


def best_times(runs: dict[Any, Callable[[], object]], rounds: int) -> dict[Any, float]:
    """The seconds of each run at its best. They take turns, so that all meet the same noise."""
    best = dict.fromkeys(runs, float("inf"))
    for round_ in range(rounds + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            if round_:  # the first is the warm-up
                best[name] = min(best[name], time.perf_counter() - start)
    return best
