"""Measures how a detector and an autoencoder that know some smartwatch exercises flag the others.

Each exercise in turn is the first of the normal ones. For the autoencoder, it writes the recordings
as CSV files and runs `packgrad train` and `eval` on them. The detector gets the same windows.
Needs the extra 'demo'.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import packgrad as pg
from packgrad import cli
from packgrad import layers as L
from packgrad.cli import smartwatch
from packgrad.data import windows

EXERCISES = ("PEN", "ABD", "FEL", "IR", "ER", "TRAP", "ROW")
TEST_WEARERS = (8, 9, 10)
MODEL = """\
input_shape = [6, 128]
layers = [
  { type = "Conv1d", args = [6, 32, 8], stride = 4, padding = 2 },
  "ReLU",
  { type = "Conv1d", args = [32, 4, 1] },
  { type = "Conv1d", args = [4, 32, 1] },
  "ReLU",
  { type = "ConvTranspose1d", args = [32, 6, 4], stride = 4 },
]
"""
TRAINING = ("--loss", "reconstruction", "--stride", "64", "--optimizer", "adamw", "--lr", "0.003")

Array = NDArray[Any]


class Trial(NamedTuple):
    """Windows to learn from, windows to test on, and which of those are anomalies."""

    normal: Array
    test: Array
    is_anomaly: Array


class Found(NamedTuple):
    """The area under the ROC curve, and the shares of anomalies and of normal samples flagged."""

    area: float
    flagged: float
    false_alarms: float


def found(learner: pg.Detector | pg.Teachable, x: Array, is_anomaly: Array) -> Found:
    """A learner that has no threshold yet flags nothing."""
    scores = learner.score(x)
    flagged = scores > (np.inf if learner.threshold is None else learner.threshold)
    odd, usual = scores[is_anomaly, None], scores[~is_anomaly]
    area = np.mean(odd > usual) + np.mean(odd == usual) / 2
    return Found(area, flagged[is_anomaly].mean(), flagged[~is_anomaly].mean())


def band_powers(trial: Trial) -> pg.Sequential:
    return pg.Sequential(L.BandPowers(), input_shape=trial.normal.shape[1:])


def normal_exercises(count: int = 3) -> list[list[str]]:
    return [list((EXERCISES * 2)[first : first + count]) for first in range(len(EXERCISES))]


def watch_trial(recordings: list[smartwatch.Recording], normal: list[str]) -> Trial:
    lessons, test, is_anomaly = [], [], []
    for signal, exercise, wearer in recordings:
        if wearer in TEST_WEARERS:
            test.append(windows(signal, smartwatch.WINDOW, smartwatch.WINDOW))
            is_anomaly += [EXERCISES[exercise] not in normal] * len(test[-1])
        elif EXERCISES[exercise] in normal:
            lessons.append(windows(signal, smartwatch.WINDOW, smartwatch.STRIDE))
    return Trial(np.concatenate(lessons), np.concatenate(test), np.array(is_anomaly))


def by_detector(trial: Trial) -> Found:
    return found(pg.Detector(band_powers(trial), trial.normal), trial.test, trial.is_anomaly)


def packgrad(*words: object) -> Any:
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as notes,
    ):
        status = cli.main([*map(str, words), "--json"])
    if status:
        raise SystemExit(notes.getvalue())
    return json.loads(out.getvalue())


def write_recordings(recordings: list[smartwatch.Recording], folder: Path) -> None:
    for part in ("train", "test"):
        (folder / part).mkdir()
    for number, (signal, exercise, wearer) in enumerate(recordings):
        part = "test" if wearer in TEST_WEARERS else "train"
        path = folder / part / f"{EXERCISES[exercise]}.{wearer}.{number}.csv"
        np.savetxt(path, signal, "%.6g", ",", header="ax,ay,az,wx,wy,wz", comments="")


def by_autoencoder(folder: Path, normal: list[str], options: list[str]) -> Found:
    files = [path for name in normal for path in folder.glob(f"train/{name}.*")]
    model = folder / "model.safetensors"
    packgrad("train", folder / "model.toml", *files, *TRAINING, *options, "-o", model)
    scores = packgrad("eval", model, *folder.glob("test/*"))
    flagged = [row[1] / sum(row) for row in scores["confusion"]]
    return Found(scores["auc"], flagged[1], flagged[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to train.")
    parser.add_argument("--exercises", type=int, choices=range(1, 7), default=3, help="normal (3)")
    arguments, options = parser.parse_known_args()
    columns = "area under the ROC curve | anomalies flagged | false alarms"
    print(f"| normal exercises | detector: {columns} | autoencoder: {columns} |")
    print("|---" * 7 + "|")
    row = "| {} |" + " {:.3f} | {:.1%} | {:.1%} |" * 2
    recordings, results = smartwatch.load_recordings(), []
    with tempfile.TemporaryDirectory() as name:
        write_recordings(recordings, folder := Path(name))
        (folder / "model.toml").write_text(MODEL)
        for normal in normal_exercises(arguments.exercises):
            detected = by_detector(watch_trial(recordings, normal))
            results.append([*detected, *by_autoencoder(folder, normal, options)])
            print(row.format(", ".join(normal), *results[-1]), flush=True)
    print(row.format("mean", *np.mean(results, axis=0)))
    print(f"\n{smartwatch.CREDIT}")


if __name__ == "__main__":
    main()
