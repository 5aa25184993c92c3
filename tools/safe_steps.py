"""Measures what single samples do to a trained `har`, with and without the guard.

DATA is UCI HAR as an .npz file, with x_train, y_train, x_test and y_test, and for each test window
its subject_test and recording_test. The model is trained as `packgrad train` would train it.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import packgrad as pg
from packgrad.workloads import har, packed_throughout

Array = NDArray[Any]
Pair = tuple[Array, Array]

RATE, EPOCHS, BATCH_SIZE, PER_CLASS, GLITCH = 0.01, 20, 16, 5, 32767


def trained(data: Mapping[str, Array], seed: int, epochs: int = EPOCHS) -> pg.Sequential:
    x, y = data["x_train"], data["y_train"]
    model = har(seed).standardize(x.mean((0, 2)), x.std((0, 2)))
    pg.Trainer(model, pg.SGD(RATE, 0.9), seed=seed).fit(x, y, epochs, BATCH_SIZE, progress=False)
    return model


def percent(model: pg.Sequential, x: Array, y: Array) -> float:
    return 100 * float(np.mean(model.predict(x).argmax(axis=1) == y))


def wearers(data: Mapping[str, Array]) -> Iterator[tuple[Pair, Pair]]:
    """Each test subject's first recording, and the others."""
    x, y, recording = data["x_test"], data["y_test"], data["recording_test"]
    for subject in np.unique(data["subject_test"]):
        own = data["subject_test"] == subject
        first = own & (recording == recording[own].min())
        yield (x[first], y[first]), (x[own & ~first], y[own & ~first])


def streams(model: pg.Sequential, x: Array, y: Array, rng: np.random.Generator) -> dict[str, Pair]:
    classes = np.unique(y)
    rows = np.concatenate([rng.choice(np.flatnonzero(y == c), PER_CLASS, False) for c in classes])
    mixed, odd = rng.permutation(rows), rng.integers(len(rows))
    wrong, wild = y[mixed], x[mixed]
    wrong[odd] = rng.choice(classes[classes != wrong[odd]])
    wild[odd].flat[rng.integers(wild[odd].size)] = GLITCH
    # The corrections are among the samples that the model is least sure of, in its worst class.
    scores = model.predict(x)
    hardest = np.argsort(scores[np.arange(len(y)), y] - np.logaddexp.reduce(scores, axis=1))
    corrections = rng.choice(hardest[y[hardest] == y[hardest[0]]][:8], 5, False)
    return {
        "class by class": (x[rows], y[rows]),
        "one wrong label": (x[mixed], wrong),
        "one wild reading": (wild, y[mixed]),
        "five corrections": (x[corrections], y[corrections]),
    }


def changes(trainer: pg.Trainer, data: Mapping[str, Array], draws: int) -> dict[str, list[float]]:
    """For each stream, the points that each wearer and draw gains. The trainer does not change."""
    start, gains = trainer.snapshot(), defaultdict(list)
    for wearer, (lessons, test) in enumerate(wearers(data)):
        before = percent(trainer.model, *test)
        for draw in range(draws):
            rng = np.random.default_rng([wearer, draw])
            for name, stream in streams(trainer.model, *lessons, rng).items():
                with suppress(pg.NonFiniteError):
                    trainer.learn(*stream)
                gains[name].append(percent(trainer.model, *test) - before)
                trainer.restore(start)
    return gains


def trainers(model: pg.Sequential) -> dict[str, pg.Trainer]:
    return {
        "SGD with momentum, clip=None": pg.Trainer(model.copy(), pg.SGD(RATE, 0.9, clip=None)),
        "SGD with momentum, clip=1": pg.Trainer(model.copy(), pg.SGD(RATE, 0.9, clip=1)),
        "SGD with momentum": pg.Trainer(model.copy(), pg.SGD(RATE, 0.9)),
        "online": pg.Trainer(model.copy(), pg.SGD(RATE), online=True),
        "AdamW": pg.Trainer(model.copy(), pg.AdamW()),
    }


def after_many_steps(model: pg.Sequential, data: Mapping[str, Array], steps: int) -> float:
    """The test accuracy after so many online steps on random training samples."""
    trainer = pg.Trainer(model, pg.SGD(RATE), online=True)
    rows = np.random.default_rng(0).integers(len(data["y_train"]), size=steps)
    for part in np.array_split(rows, steps // 2000 + 1):
        trainer.learn(data["x_train"][part], data["y_train"][part])
    return percent(model, data["x_test"], data["y_test"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--seeds", type=int, default=3, help="of the trained model")
    parser.add_argument("--draws", type=int, default=3, help="of each wearer's samples")
    parser.add_argument("--steps", type=int, default=300_000, help="for the 4-bit weights")
    options = parser.parse_args()
    data = dict(np.load(options.data))
    models = [trained(data, seed) for seed in range(options.seeds)]
    for name in trainers(models[0]):
        runs = [changes(trainers(model)[name], data, options.draws) for model in models]
        cells = {stream: np.ravel([run[stream] for run in runs]) for stream in runs[0]}
        print(
            name, *(f"  {k}: {v.mean():+.1f}, {v.min():+.1f}" for k, v in cells.items()), sep="\n"
        )
    narrow = packed_throughout(models[0], 4)
    before = percent(narrow, data["x_test"], data["y_test"])
    print(f"4-bit weights: {before:.1f}% -> {after_many_steps(narrow, data, options.steps):.1f}%")


if __name__ == "__main__":
    main()
