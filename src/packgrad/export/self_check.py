"""Samples, and the results that Python gets for them, for the exported example to compare with."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.errors import ArgumentError, NonFiniteError
from packgrad.export import c_text
from packgrad.training.losses import LOSSES
from packgrad.training.model import random_samples
from packgrad.training.samples import Samples
from packgrad.training.trainer import Trainer

Results = dict[str, NDArray[Any]]

SAMPLES = 3
# Relative errors allowed in a value and in what a step changes. C adds floats in another order;
# where that feeds a rounding, a code can flip.
_FLOAT_TOLERANCES, _QUANTIZED_TOLERANCES = (1e-5, 1e-4), (5e-3, 3e-2)


def _norm(values: NDArray[Any]) -> float:
    return float(np.linalg.norm(values.astype(np.float64).ravel()))


def _one_step(trainer: Trainer, x: NDArray[Any], y: NDArray[Any], lr: float) -> Results:
    copy = trainer.copy_with(1, None)
    before = copy.model.predict(x[:1])
    losses = np.array([copy.backward(x[i : i + 1], y[i : i + 1]) for i in range(len(x))])
    copy.step(lr)
    after = copy.model.predict(x[:1])
    if not np.isfinite([before, after]).all():
        raise NonFiniteError("the self-check's predictions overflow; lower the learning rate")
    return {"before": before, "losses": losses, "after": after}


def _allowed_errors(
    trainer: Trainer, x: NDArray[Any], y: NDArray[Any], lr: float, expected: Results
) -> dict[str, float]:
    rounds = any(op.integer or op.target.format.quantized for op, _, _ in trainer.plan.tasks)
    of_value, of_change = _QUANTIZED_TOLERANCES if rounds else _FLOAT_TOLERANCES
    before, losses, after = (expected[name] for name in ("before", "losses", "after"))
    allowed = {
        "before": of_value * _norm(before),
        # A loss near 0 is a difference of larger numbers, so its error does not shrink with it.
        "losses": of_value * max(_norm(losses), _norm(before)),
        "after": of_value * _norm(after) + of_change * _norm(after - before),
    }
    # Some plans magnify a last bit: AdamW makes a whole step of a gradient that is only rounding
    # noise, as a bias before a norm has. Changing the input's last bits shows by how much.
    nudged = [_one_step(trainer, x * np.float32(1 + bits * 2**-23), y, lr) for bits in (1, -2, 3)]
    return {
        name: error + 3 * max(_norm(other[name] - expected[name]) for other in nudged)
        for name, error in allowed.items()
    }


def self_check(trainer: Trainer, samples: tuple[ArrayLike, ArrayLike] | None) -> str:
    """The text of self_check.h, for a trainer that holds one sample at a time."""
    if samples is not None and (not isinstance(samples, tuple | list) or len(samples) != 2):
        raise ArgumentError("samples must be a pair (x, y)")
    model, loss = trainer.model, LOSSES[trainer.loss]
    checked = Samples.labelled(model, loss, *(samples or random_samples(model, loss, SAMPLES, 0)))
    x, y, _, _ = checked.piece(range(min(SAMPLES, len(checked))))
    assert y is not None
    if checked.has_labels:
        y = (y[:, None] == np.arange(model.output_shape[0])).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):  # of a schedule that has ended
        lr = float(np.float32(trainer.optimizer.lr_at(trainer.epoch))) or 2**-10

    while True:
        expected = _one_step(trainer, x, y, lr)
        allowed = _allowed_errors(trainer, x, y, lr, expected)
        # Otherwise a step that does nothing would pass.
        if _norm(expected["after"] - expected["before"]) > 2 * allowed["after"] or lr >= 0.1:
            break
        lr *= 8
    macros = {f"{name.upper()}_ALLOWED": error for name, error in allowed.items()}
    macros["LEARNING_RATE"] = lr
    arrays = {"inputs": x, "targets": y} | {f"expected_{k}": v for k, v in expected.items()}
    lines = ["/* Generated: samples, and what Python got for them. */", f"#define SAMPLES {len(x)}"]
    lines += [f"#define {name} {c_text.single(value)}" for name, value in macros.items()]
    for name, array in arrays.items():
        values = c_text.initializer(map(c_text.single, array.ravel().tolist()))
        lines.append(f"\nstatic const float {name}[] = {values};")
    return "\n".join(lines) + "\n"
