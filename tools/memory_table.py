"""Measures the training memory and test accuracy of `har` on UCI HAR, in four configurations.

DATA is an .npz file with x_train, y_train, x_test and y_test; samples have shape (9, 128).
"""

from __future__ import annotations

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import packgrad as pg
from packgrad.support.console import show, table
from packgrad.support.extras import require
from packgrad.workloads import har

EPOCHS, BATCH_SIZE, LR = 15, 64, 0.01


class Configuration(NamedTuple):
    name: str
    format: str
    saved: str | None
    most_bytes: int
    #: How many points of accuracy it may lose against float.
    most_loss: float | None = None
    only_linear: bool = False


CONFIGURATIONS = [
    Configuration("float", "float32", None, 160 * 1024),
    Configuration("sym:8/64, saved sym:8", "sym:8/64", "sym:8", 64 * 1024, 0.75),
    Configuration("all four sym:4/64", "sym:4/64", "sym:4/64", 40_856, 1.5),
    Configuration("sym:8/64, only Linear", "sym:8/64", None, 32 * 1024, only_linear=True),
]
LEAST_FLOAT_ACCURACY = 89.5


def trainer_for(configuration: Configuration, data: dict[str, Any], seed: int) -> pg.Trainer:
    model = har(seed).standardize(data["x_train"].mean((0, 2)), data["x_train"].std((0, 2)))
    format = configuration.format
    model.set_precision(weights=format, grads=format, saved=configuration.saved)
    if configuration.only_linear:
        model[:-1].freeze()
    optimizer = pg.SGD(pg.schedules.Cosine(LR, EPOCHS), momentum=0.9, state=format)
    return pg.Trainer(model, optimizer, seed=seed)


def accuracy(trainer: pg.Trainer, data: dict[str, Any]) -> float:
    trainer.fit(data["x_train"], data["y_train"], EPOCHS, BATCH_SIZE, progress=False)
    return 100 * (trainer.evaluate(data["x_test"], data["y_test"]).accuracy or 0)


def draw(points: list[tuple[str, int, list[float]]], path: Path) -> None:
    figure, axes = require("matplotlib.pyplot", "plot").subplots(figsize=(6.5, 3.4))
    for name, total, scores in points:
        axes.errorbar(total / 1024, np.mean(scores), np.std(scores), fmt="o", capsize=4, label=name)
    axes.set(xlabel="training memory, KiB", ylabel="test accuracy, %", xlim=0, ylim=(85, 95))
    axes.legend()
    figure.savefig(path, bbox_inches="tight", dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plot", type=Path, help="draw accuracy against bytes into this file")
    arguments = parser.parse_args()
    try:
        with np.load(arguments.data) as file:
            data = {key: file[key] for key in ("x_train", "y_train", "x_test", "y_test")}
    except (OSError, KeyError, ValueError, TypeError) as error:
        parser.error(f"cannot read {arguments.data}: {error}")

    rows, points, missed = [], [], False
    for configuration in CONFIGURATIONS:
        trainers = [trainer_for(configuration, data, seed) for seed in range(arguments.seeds)]
        total, score = trainers[0].memory.total, ""
        holds = total <= configuration.most_bytes
        if not configuration.only_linear:  # its frozen layers would need pretraining
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                scores = list(pool.map(lambda trainer: accuracy(trainer, data), trainers))
            points.append((configuration.name, total, scores))
            loss = configuration.most_loss
            least = LEAST_FLOAT_ACCURACY if loss is None else np.mean(points[0][2]) - loss
            holds &= bool(np.mean(scores) >= least)
            score = f"{np.mean(scores):.2f} ± {np.std(scores):.2f}"
        missed |= not holds
        rows.append(
            (configuration.name, total, configuration.most_bytes, score, "" if holds else "MISSED")
        )
    show(table(["configuration", "total bytes", "at most", "accuracy, %", ""], rows))
    if arguments.plot:
        draw(points, arguments.plot)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
