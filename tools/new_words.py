"""Teaches exported firmware two new spoken digits, and prints its accuracy on old and new ones.

DATA is as for digits.py; no noise is added. For each speaker, a model is pretrained on eight digits
of the others, and exported with two spare classes and a store of pretraining examples. The C is
compiled for this machine. It remembers the speaker's first takes of the new digits, is saved, reset
and restored, and rehearses. For comparison it starts again, and takes as many steps on the new
clips alone. It is tested on the speaker's takes from 20 on.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from digits import TUNING_TAKES, Array, Digits, load, trained

import packgrad as pg

DIGITS, OLD, EXAMPLES, STEPS, LR = 10, 8, 10, 300, 0.03
TARGETS = np.eye(DIGITS, dtype=np.float32)

_pointer, _size = ctypes.c_void_p, ctypes.c_size_t
Writer = ctypes.CFUNCTYPE(ctypes.c_int, _pointer, _pointer, _size)
Reader = ctypes.CFUNCTYPE(ctypes.c_int, _pointer, _size, _pointer, _size)


class Scores(NamedTuple):
    """Accuracies in percent, on the old digits and on the new ones."""

    old_before: float
    new_before: float
    old_with_store: float
    new_with_store: float
    old_without: float
    new_without: float


class Device:
    """An export, compiled and loaded into this process."""

    def __init__(self, trainer: pg.Trainer, folder: Path, input: str = "float32") -> None:
        pg.export_c(trainer, folder, input=input)
        compiler, library = os.environ.get("CC", "cc"), folder / "model.so"
        flags = ["-std=c99", "-O1", "-shared", "-fPIC", "-o", library]
        subprocess.run([compiler, *flags, *folder.glob("*.c"), "-lm"], check=True)
        self.c = ctypes.CDLL(str(library))

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.c, f"packgrad_{name}")(*arguments):
            raise RuntimeError(f"packgrad_{name} returned {status}")

    def restart(self) -> None:
        """Keeps nothing but what passes through a blob."""
        blob = bytearray()

        def write(_: int, data: int, count: int) -> int:
            blob.extend(ctypes.string_at(data, count))
            return 0

        def read(_: int, offset: int, data: int, count: int) -> int:
            ctypes.memmove(data, bytes(blob[offset : offset + count]), count)
            return 0

        self.call("save", Writer(write), None)
        self.c.packgrad_reset()
        self.call("restore", Reader(read), None)

    def accuracies(self, x: Array, y: Array) -> tuple[float, float]:
        """On the old classes and on the new."""
        outputs = np.empty((len(x), DIGITS), np.float32)
        for clip, output in zip(x, outputs, strict=True):
            self.call("predict", clip.ctypes, output.ctypes)
        right = outputs.argmax(axis=1) == y
        return 100 * right[y < OLD].mean(), 100 * right[y >= OLD].mean()


def shipped(x: Array, y: Array, weight: float, seed: int) -> pg.Trainer:
    """What leaves the factory: a frozen front, spare classes, and a store of the old ones."""
    model = trained(x, y, OLD, seed)
    model[:-1].freeze()
    model.add_classes(*range(OLD, DIGITS))
    weights = [1.0] * OLD + [weight] * (DIGITS - OLD)
    trainer = pg.Trainer(
        model, pg.SGD(LR), seed=seed, class_weight=weights, replay=pg.Replay(EXAMPLES)
    )
    trainer.remember(x, y)
    return trainer


def taught(
    data: Digits, speaker: int, new: Sequence[int], weight: float, seed: int, folder: Path
) -> Scores:
    order = [digit for digit in range(DIGITS) if digit not in new] + list(new)
    x, y = np.ascontiguousarray(data.clean), np.argsort(order)[data.digit]
    own = data.speaker == speaker
    factory, test = ~own & (y < OLD), own & (data.take >= TUNING_TAKES)
    lessons = {
        label: x[own & (y == label) & (data.take < EXAMPLES)] for label in range(OLD, DIGITS)
    }
    device = Device(shipped(x[factory], y[factory], weight, seed), folder)
    before = device.accuracies(x[test], y[test])

    for label, clips in lessons.items():
        for clip in clips:
            device.call("remember", clip.ctypes, TARGETS[label].ctypes)
    device.restart()
    for _ in range(STEPS):
        device.call("rehearse", ctypes.c_float(LR), None)
    with_store = device.accuracies(x[test], y[test])

    device.c.packgrad_reset()
    for step in range(STEPS):
        for label, clips in lessons.items():
            device.call("backward", clips[step % len(clips)].ctypes, TARGETS[label].ctypes, None)
        device.call("step", ctypes.c_float(LR))
    return Scores(*before, *with_store, *device.accuracies(x[test], y[test]))


def row(name: object, scores: Sequence[float]) -> str:
    return f"{name!s:8}" + "".join(f"{score:16.1f}" for score in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "--new",
        nargs=DIGITS - OLD,
        type=int,
        choices=range(DIGITS),
        default=range(OLD, DIGITS),
        metavar="DIGIT",
        help="the digits to teach (8 9)",
    )
    parser.add_argument("--weight", type=float, default=1, help="of a new digit in the loss (1)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if len(set(options.new)) < len(options.new):
        parser.error("the new digits must differ")
    data, results = load(options.data), []
    print("speaker " + "".join(f"{name:>16}" for name in Scores._fields))
    with tempfile.TemporaryDirectory() as folder:
        for speaker in np.unique(data.speaker).tolist():
            results.append(
                taught(
                    data,
                    speaker,
                    options.new,
                    options.weight,
                    options.seed,
                    Path(folder, str(speaker)),
                )
            )
            print(row(speaker, results[-1]), flush=True)
    print(row("mean", np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
