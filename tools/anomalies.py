"""Trains an autoencoder on some smartwatch exercises, and measures how it flags the others.

It writes the recordings as CSV files and runs `packgrad train` and `eval` on them.
Each exercise in turn is the first of the normal ones. Needs the extra 'demo'.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from packgrad import cli
from packgrad.cli import smartwatch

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


def packgrad(*words: object) -> Any:
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as notes,
    ):
        status = cli.main([*map(str, words), "--json"])
    if status:
        raise SystemExit(notes.getvalue())
    return json.loads(out.getvalue())


def write_recordings(folder: Path) -> None:
    for part in ("train", "test"):
        (folder / part).mkdir()
    for number, (signal, exercise, wearer) in enumerate(smartwatch.load_recordings()):
        part = "test" if wearer in TEST_WEARERS else "train"
        path = folder / part / f"{EXERCISES[exercise]}.{wearer}.{number}.csv"
        np.savetxt(path, signal, "%.6g", ",", header="ax,ay,az,wx,wy,wz", comments="")


def measured(folder: Path, normal: list[str], options: list[str]) -> list[float]:
    """The area under the ROC curve, and the shares of anomalies and of normal windows flagged."""
    files = [path for name in normal for path in folder.glob(f"train/{name}.*")]
    model = folder / "model.safetensors"
    packgrad("train", folder / "model.toml", *files, *TRAINING, *options, "-o", model)
    scores = packgrad("eval", model, *folder.glob("test/*"))
    flagged = [row[1] / sum(row) for row in scores["confusion"]]
    return [scores["auc"], flagged[1], flagged[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to train.")
    parser.add_argument("--exercises", type=int, choices=range(1, 7), default=3, help="normal (3)")
    arguments, options = parser.parse_known_args()
    print("| normal exercises | area under the ROC curve | anomalies flagged | false alarms |")
    print("|---|---|---|---|")
    row, results = "| {} | {:.3f} | {:.1%} | {:.1%} |", []
    with tempfile.TemporaryDirectory() as name:
        write_recordings(folder := Path(name))
        (folder / "model.toml").write_text(MODEL)
        for first in range(len(EXERCISES)):
            normal = list((EXERCISES * 2)[first : first + arguments.exercises])
            results.append(measured(folder, normal, options))
            print(row.format(", ".join(normal), *results[-1]), flush=True)
    print(row.format("mean", *np.mean(results, axis=0)))
    print(f"\n{smartwatch.CREDIT}")


if __name__ == "__main__":
    main()
