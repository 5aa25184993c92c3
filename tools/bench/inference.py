"""`predict` on int8 TensorFlow Lite files, beside LiteRT with its default kernels."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import packgrad as pg
from bench.contenders import Array, best_times
from packgrad.support.console import show, table

SAMPLES = 32
#: Our time over LiteRT's, at most.
TARGET = 1.25
# LiteRT rounds its sums in another way, so its outputs agree only to a share of their range.
TOLERANCE = 0.05


def _litert(path: Path) -> tuple[Array, Callable[[], Array]]:
    """Random samples, and a function that gives LiteRT's outputs for their codes."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    if x["dtype"] != np.int8 or y["dtype"] != np.int8:
        raise SystemExit(f"{path} does not take and give int8")
    codes = np.random.default_rng(0).integers(-128, 128, (SAMPLES, *x["shape"]), np.int8)

    def decoded(codes: Array, scale: float, zero: int) -> Array:
        return (codes[:, 0].astype(np.float32) - zero) * np.float32(scale)

    def predict() -> Array:
        outputs = []
        for sample in codes:
            interpreter.set_tensor(x["index"], sample)
            interpreter.invoke()
            outputs.append(interpreter.get_tensor(y["index"]))
        return decoded(np.array(outputs), *y["quantization"])

    return decoded(codes, *x["quantization"]), predict


def _row(path: Path, rounds: int) -> tuple[str, ...]:
    model, (x, litert) = pg.from_tflite(path), _litert(path)
    expected = litert()
    if not np.abs(model.predict(x) - expected).mean() <= TOLERANCE * np.ptp(expected):
        raise SystemExit(f"packgrad and LiteRT give different outputs for {path}")
    runs: dict[str, Callable[[], object]] = {
        "together": lambda: model.predict(x),
        "singly": lambda: [model.predict(sample) for sample in x[:, None]],
        "LiteRT": litert,
    }
    times = {name: 1e6 * time / SAMPLES for name, time in best_times(runs, rounds).items()}
    ratios = [times[name] / times["LiteRT"] for name in ("together", "singly")]
    figures = [f"{time:.4g}" for time in times.values()] + [f"{ratio:.2f}" for ratio in ratios]
    return path.stem, *figures, f"{TARGET:g}", "" if max(ratios) <= TARGET else "MISSED"


def report(paths: list[Path], rounds: int, hardware: str) -> None:
    columns = ["us/sample", f"{SAMPLES} a call", "1 a call", "LiteRT", "ratio", "ratio, 1 a call"]
    show(table([*columns, "target", ""], [_row(path, rounds) for path in paths]), hardware)
