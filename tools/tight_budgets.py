"""Searches for ways to train `har` and `mobilenet` in tight budgets, and prints their accuracy.

A search sees only the training data. The exit status is 1 if an accuracy misses its target.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import turned_images
from numpy.typing import NDArray

import packgrad as pg
from packgrad.searching.workers import usable_cores
from packgrad.workloads import har, mobilenet, packed_throughout

HAR_EPOCHS, HAR_LR, HAR_TARGET = 5, 0.003, 90.0
#: The budget for each width of weights.
HAR_BUDGETS = {8: 24_576, 6: 20_480}
MOBILENET_TARGET = 74.5
#: How many points a search may fall short of a target.
SEARCH_MARGIN = 1.5

Pair = tuple[NDArray[Any], NDArray[Any]]


def percent(trainer: pg.Trainer, test: Pair) -> float:
    return 100 * (trainer.evaluate(*test).accuracy or 0)


def standardized_har(x: NDArray[Any], seed: int = 0) -> pg.Sequential:
    return har(seed).standardize(x.mean((0, 2)), x.std((0, 2)))


def har_by_hand(bits: int, training: Pair, test: Pair, seeds: int) -> float:
    scores = []
    for seed in range(seeds):
        model = packed_throughout(standardized_har(training[0], seed), bits)
        optimizer = pg.SGD(pg.schedules.Cosine(HAR_LR, HAR_EPOCHS))
        trainer = pg.Trainer(model, optimizer, seed=seed, budget=HAR_BUDGETS[bits], online=True)
        trainer.fit(*training, HAR_EPOCHS, progress=False)
        scores.append(percent(trainer, test))
    accuracy = f"{np.mean(scores):.2f} ± {np.std(scores):.2f}%"
    print(f"{bits}-bit weights: {trainer.memory.ram:,} bytes, {accuracy}", flush=True)
    return float(np.mean(scores))


def searched(
    model: pg.Sequential, training: Pair, test: Pair, budget: int, epochs: int, cosine: bool
) -> float:
    """Prints what a search finds, and returns the test accuracy of its best trainer."""
    optimizer = pg.SGD(pg.schedules.Cosine(0.01, epochs) if cosine else 0.01, momentum=0.9)
    began, used = time.perf_counter(), time.process_time()
    result = pg.search(model, optimizer, *training, budget=budget, epochs=epochs)
    seconds, used = time.perf_counter() - began, time.process_time() - used
    accuracy = percent(result.best, test)
    print(result, result.best_row and result.best_row.configuration, sep="\n")
    print(
        f"Within {budget:,} bytes: {result.best.memory.ram:,} bytes and {accuracy:.1f}% on the "
        f"test set, in {seconds:.0f} s on {usable_cores()} cores ({used:.0f} s of processor time).",
        flush=True,
    )
    return accuracy


def run_har(options: argparse.Namespace) -> bool:
    with np.load(options.data) as data:
        training, test = ((data[f"x_{part}"], data[f"y_{part}"]) for part in ("train", "test"))
    if options.by_hand:
        scores = [har_by_hand(bits, training, test, options.seeds) for bits in HAR_BUDGETS]
        return min(scores) >= HAR_TARGET
    model = standardized_har(training[0])
    scores = [searched(model, training, test, b, 10, options.cosine) for b in HAR_BUDGETS.values()]
    return min(scores) >= HAR_TARGET - SEARCH_MARGIN


def run_mobilenet(options: argparse.Namespace) -> bool:
    model = mobilenet()
    with np.load(options.weights) as file:
        model.load_state_dict(dict(file))
    tuning = turned_images.turned(options.images, "train", turned_images.TUNING_IMAGES)
    test = turned_images.turned(options.images, "t10k", turned_images.TEST_IMAGES)
    model = pg.to_int8(model, tuning[0][: turned_images.CALIBRATION_IMAGES])
    limits = turned_images.BUDGET, turned_images.EPOCHS
    return (
        searched(model, tuning, test, *limits, options.cosine) >= MOBILENET_TARGET - SEARCH_MARGIN
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cosine", action="store_true", help="give the search a schedule")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("har", help="from scratch on UCI HAR, in 24 KiB and in 20 KiB")
    command.add_argument("data", type=Path, help="an .npz file: x_train, y_train, x_test, y_test")
    command.add_argument("--by-hand", action="store_true", help="train known settings instead")
    command.add_argument("--seeds", type=int, default=5, help="for --by-hand")
    command.set_defaults(run=run_har)
    command = commands.add_parser("mobilenet", help="in int8 on turned images, in 100 KiB")
    command.add_argument("weights", type=Path, help="an .npz file with the model's state_dict")
    command.add_argument("images", type=Path, help="the folder of Fashion-MNIST")
    command.set_defaults(run=run_mobilenet)
    options = parser.parse_args()
    return int(not options.run(options))


if __name__ == "__main__":
    raise SystemExit(main())
