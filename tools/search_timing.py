"""Times a search for `har` within 48 KiB on UCI HAR, and then a sweep of 120 runs of 20 epochs."""

import argparse
import time

import numpy as np

import packgrad as pg
from packgrad.searching import Configuration, search
from packgrad.searching.workers import usable_cores
from packgrad.workloads import har

SEEDS, SWEEP_EPOCHS = 10, 20
SWEEP = [
    Configuration(weights=weights, grads=grads, state=grads, saved=saved)
    for weights in ("sym:8/64", "sym:4/64")
    for grads in ("float32", "sym:8/64", "sym:4/64")
    for saved in (None, "sym:4/64")
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="an .npz file with x_train, y_train, x_test and y_test")
    parser.add_argument("--search-only", action="store_true", help="leave out the sweep")
    arguments = parser.parse_args()
    with np.load(arguments.data) as data:
        x, y, x_test, y_test = (data[name] for name in ("x_train", "y_train", "x_test", "y_test"))
    model = har().standardize(x.mean(axis=(0, 2)), x.std(axis=(0, 2)))
    optimizer = pg.SGD(0.01, momentum=0.9)

    began = time.perf_counter()
    result = search(model, optimizer, x, y, budget="48KiB", epochs=10)
    seconds = time.perf_counter() - began
    print(result)
    print(f"The search took {seconds:.1f} s on {usable_cores()} cores.")
    accuracy = result.best.evaluate(x_test, y_test).accuracy
    print(f"Its choice takes {result.best.memory.ram:,} bytes; test accuracy {accuracy:.2%}.")
    if arguments.search_only:
        return

    # With validation data given, each run trains on the whole training set.
    options = {"epochs": SWEEP_EPOCHS, "seeds": SEEDS, "configurations": SWEEP}
    began = time.perf_counter()
    result = search(model, optimizer, x, y, (x_test, y_test), **options)
    seconds = time.perf_counter() - began
    print(result)
    print(f"{len(SWEEP) * SEEDS} runs of {SWEEP_EPOCHS} epochs took {seconds:.1f} s.")


if __name__ == "__main__":
    main()
