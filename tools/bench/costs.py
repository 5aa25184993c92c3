"""Overheads and scaling: each figure is a ratio of two times that are taken in turns."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import numpy as np

import packgrad as pg
from bench.contenders import BATCH, best_times, ours, random_data
from packgrad import layers as L
from packgrad.support.console import show, table
from packgrad.workloads import PROFILES, har

Run = Callable[[], object]
# What is measured, the run to time, the run to compare it with, and the most that the ratio may be.
Cost = tuple[str, Run, Run, float]


def _training(model: pg.Sequential, samples: int = 512, profile: str = "float") -> Run:
    return partial(ours(model, profile, 1).train, *random_data(model, samples))


def _last_layer() -> Iterator[Cost]:
    model = har()
    model[:-1].freeze()
    inference = partial(model.predict, random_data(model, 512)[0])
    yield "training har's last layer / its inference", _training(model), inference, 1.15


def _epochs_of_a_head() -> Iterator[Cost]:
    model = har()
    model[:-1].freeze()
    x, y = random_data(model, 4096)
    epochs = partial(ours(model, "float", 1).train, x, y, 20)
    yield "20 epochs of har's last layer / its inference", epochs, partial(model.predict, x), 3


def _curves() -> Iterator[Cost]:
    import torch

    for layer in (L.Sigmoid(), L.Tanh(), L.GELU(), L.GELU("tanh"), L.Softmax()):
        model = pg.Sequential(layer, input_shape=(4096,))
        x = np.random.default_rng(0).standard_normal((256, 4096), np.float32)
        theirs = partial(pg.to_torch(model), torch.from_numpy(x))
        yield f"predicting with {layer!r} / PyTorch's", partial(model.predict, x), theirs, 3


def _threads(cores: set[int]) -> Iterator[Cost]:
    # A step's time depends on how far training has come, so each of the three runs equally often.
    alone, *runs = (_training(har(), 2048) for _ in range(3))
    threads = [
        ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {core}))
        for core in (min(cores), max(cores))
    ]

    def together() -> None:
        for running in list(map(ThreadPoolExecutor.submit, threads, runs)):
            running.result()

    yield "two trainers on two threads / one alone", together, alone, 2 / 1.8


def _widths() -> Iterator[Cost]:
    floats = pg.quantize(np.random.default_rng(0).standard_normal(1 << 19), "float32")

    def copying(source: pg.Tensor, target: pg.Tensor) -> Run:
        return partial(pg.core.execute_op, pg.core.identity, [source], target)

    formats = [f"sym:{bits}" for bits in range(2, 17)] + [f"asym:{bits}" for bits in range(1, 17)]
    packed = {format: floats.to(format) for format in formats}
    decoded = pg.Tensor.zeros(floats.shape)
    for name, runs in (
        ("packing", {f: copying(floats, tensor) for f, tensor in packed.items()}),
        ("unpacking", {f: copying(tensor, decoded) for f, tensor in packed.items()}),
    ):
        times = best_times(runs, 5)
        slowest = max(times, key=times.__getitem__)
        yield f"{name} the slowest format ({slowest}) / sym:8", runs[slowest], runs["sym:8"], 3


def _online() -> Iterator[Cost]:
    import torch

    model = pg.Sequential(L.Linear(4, 8), L.ReLU(), L.Linear(8, 3), input_shape=(4,))
    trainer, module = pg.Trainer(model, pg.SGD(0.01, 0.9)), pg.to_torch(model)
    optimizer = torch.optim.SGD(module.parameters(), 0.01, 0.9)
    x, y = random_data(model, 1)
    inputs, labels = torch.from_numpy(x), torch.from_numpy(y)

    def packgrad_steps() -> None:
        for _ in range(200):
            trainer.backward(x, y)
            trainer.step()

    def torch_steps() -> None:
        for _ in range(200):
            torch.nn.functional.cross_entropy(module(inputs), labels).backward()
            optimizer.step()
            optimizer.zero_grad()

    yield "backward and step on one tiny sample / PyTorch's", packgrad_steps, torch_steps, 0.1


def _imports() -> Iterator[Cost]:
    def importing(module: str) -> Run:
        return partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)

    yield "import packgrad / import numpy", importing("packgrad"), importing("numpy"), 2


def _scaling() -> Iterator[Cost]:
    def run(profile: str, length: int = 128, channels: int = 32, samples: int = BATCH) -> Run:
        model = pg.Sequential(
            *(L.Conv1d(8, channels, 5, padding="same"), L.ReLU(), L.MaxPool1d(2)),
            *(L.Conv1d(channels, 16, 3), L.AdaptiveAvgPool1d(1), L.Flatten()),
            input_shape=(8, length),
        )
        return _training(model, samples, profile)

    for profile in PROFILES:
        for name, size in (("length", 1280), ("channels", 320), ("samples", 10 * BATCH)):
            larger = run(profile, **{name: size})
            yield f"{profile}: ten times the {name} / once", larger, run(profile), 13


def _subnormals() -> Iterator[Cost]:
    def run(size: float) -> Run:
        model = har()
        model[-1].weight.value = model[-1].weight.value.numpy() * size
        trainer = pg.Trainer(model, pg.SGD(0, 0.9))
        return partial(trainer.fit, *random_data(model, 512), batch_size=BATCH, progress=False)

    yield "subnormal gradients / ordinary ones", run(1e-36), run(1), 1.2


def report(rounds: int, cores: set[int]) -> None:
    overheads = (
        _last_layer(),
        _epochs_of_a_head(),
        _threads(cores),
        _widths(),
        _online(),
        _imports(),
    )
    rows = [_row(cost, rounds) for cost in chain(*overheads, _curves(), _scaling(), _subnormals())]
    show(table(["cost", "ratio", "at most", ""], rows))


def _row(cost: Cost, rounds: int) -> tuple[str, ...]:
    name, run, baseline, most = cost
    times = best_times({"run": run, "baseline": baseline}, rounds)
    ratio = times["run"] / times["baseline"]
    return name, f"{ratio:.3g}", f"{most:.3g}", "" if ratio <= most else "MISSED"
