"""Samples, and the results that Python gets for them, for the exported example to compare with."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.errors import ArgumentError, NonFiniteError
from packgrad.export import c_text
from packgrad.losses import LOSSES
from packgrad.trainer import Trainer

SAMPLES = 3
# Relative errors allowed in a value and in what a step changes. C adds floats in another order;
# where that feeds a rounding, a code can flip.
_FLOAT_TOLERANCES, _QUANTIZED_TOLERANCES = (1e-5, 1e-4), (5e-3, 3e-2)


def _random_samples(trainer: Trainer) -> tuple[NDArray[Any], NDArray[Any]]:
    model, rng = trainer.model, np.random.default_rng(0)
    x = rng.standard_normal((SAMPLES, *model.input_shape))
    if model.standardization is not None:
        mean, std = model.standardization
        x = (x.swapaxes(1, -1) * std + mean).swapaxes(1, -1)
    if LOSSES[trainer.loss].needs_classes:
        return x, rng.integers(model.output_shape[0], size=SAMPLES)
    return x, rng.standard_normal((SAMPLES, *model.output_shape))


def self_check(trainer: Trainer, samples: tuple[ArrayLike, ArrayLike] | None) -> str:
    """The text of self_check.h. It takes a step with `trainer`."""
    if samples is not None and (not isinstance(samples, tuple | list) or len(samples) != 2):
        raise ArgumentError("samples must be a pair (x, y)")
    checked = trainer._samples(*(_random_samples(trainer) if samples is None else samples))
    x, y, _, _ = checked.piece(range(min(SAMPLES, len(checked))))
    assert y is not None
    if checked.has_labels:
        y = (y[:, None] == np.arange(trainer.model.output_shape[0])).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):  # of a schedule that has ended
        lr = float(np.float32(trainer.optimizer.lr_at(trainer.epoch))) or 2**-10

    before = trainer.model.predict(x[:1])
    losses = np.array([trainer.backward(x[i : i + 1], y[i : i + 1]) for i in range(len(x))])
    trainer.step(lr)
    after = trainer.model.predict(x[:1])
    if not np.isfinite([before, after]).all():
        raise NonFiniteError("the self-check's predictions overflow; give other `samples`")

    ops = trainer._bound.plan.ops
    rounds = any(op.integer or op.target.format.quantized for op in ops)
    of_value, of_change = _QUANTIZED_TOLERANCES if rounds else _FLOAT_TOLERANCES

    def norm(values: NDArray[Any]) -> float:
        return float(np.linalg.norm(values.astype(np.float64).ravel()))

    macros = {
        "LEARNING_RATE": lr,
        "BEFORE_ALLOWED": of_value * norm(before),
        # A loss near 0 is a difference of larger numbers, so its error does not shrink with it.
        "LOSSES_ALLOWED": of_value * max(norm(losses), norm(before)),
        "AFTER_ALLOWED": of_value * norm(after) + of_change * norm(after - before),
    }
    arrays = {"inputs": x, "targets": y, "before": before, "after": after}
    lines = ["/* Generated: samples, and what Python got for them. */", f"#define SAMPLES {len(x)}"]
    lines += [f"#define {name} {c_text.single(value)}" for name, value in macros.items()]
    for name, array in (arrays | {"expected_losses": losses}).items():
        values = c_text.initializer(map(c_text.single, array.ravel().tolist()))
        lines.append(f"\nstatic const float {name}[] = {values};")
    return "\n".join(lines) + "\n"
