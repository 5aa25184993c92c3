"""Samples, and the results that Python gets for them, for the exported example to compare with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packgrad.core.errors import ArgumentError, NonFiniteError
from packgrad.export import c_text
from packgrad.export.readings import Readings
from packgrad.learning.learner import Learner
from packgrad.learning.random_samples import random_samples
from packgrad.model.samples import Samples

Results = dict[str, NDArray[Any]]

SAMPLES = 3
# Relative errors allowed in a value and in what a step changes. C adds floats in another order;
# where that feeds a rounding, a code can flip.
_FLOAT_TOLERANCES, _QUANTIZED_TOLERANCES = (1e-5, 1e-4), (5e-3, 3e-2)
# Random samples to choose from, and changed copies that show whether a code of theirs can flip.
_CANDIDATES, _NUDGES = 16 * SAMPLES, 16


class _Trial(NamedTuple):
    """A step on some samples, what Python gets for it, and how far C may be from that."""

    x: NDArray[Any]
    y: NDArray[Any]
    lr: float
    expected: Results
    allowed: dict[str, float]
    #: How many times wider than the tolerances the widest allowance is.
    widening: float


def _norm(values: NDArray[Any]) -> float:
    return float(np.linalg.norm(values.astype(np.float64).ravel()))


class _Steps:
    """Steps that all start from the state of `trainer`, which does not change."""

    def __init__(self, trainer: Learner) -> None:
        self.trainer, self._start = trainer, trainer.snapshot()
        self._copy = trainer.copy()

    def take(self, x: NDArray[Any], y: NDArray[Any], lr: float) -> Results:
        copy = self._copy
        copy.restore(self._start)
        before = self.trainer.model.predict(x[:1])
        losses = copy.take_lessons(x, y, lr)
        after = copy.model.predict(x[:1])
        if not np.isfinite([before, after]).all():
            raise NonFiniteError("the self-check's predictions overflow; lower the learning rate")
        return {"before": before, "losses": losses, "after": after}


def _rounds(trainer: Learner) -> bool:
    return any(op.integer or op.target.format.quantized for op, _, _ in trainer.plan.tasks)


def _nudged(trainer: Learner, x: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """`x` with other last bits, which stand for those that C's order of sums changes."""
    yield from (x * np.float32(1 + bits * 2**-23) for bits in (1, -2, 3))
    if any(op.integer or op.target.format.quantized for op in trainer.plan.graph.ops):
        # A value that is close to halfway between two codes flips in one of two opposite nudges.
        # Sums of coarse codes are often exactly halfway, and then only many nudges find the flip.
        rng = np.random.default_rng(0)
        for _ in range(_NUDGES // 2):
            change = rng.uniform(-(2**-17), 2**-17, x.shape)
            yield from ((x * (1 + sign * change)).astype(np.float32) for sign in (1, -1))


def _tolerances(trainer: Learner, expected: Results) -> dict[str, float]:
    of_value, of_change = _QUANTIZED_TOLERANCES if _rounds(trainer) else _FLOAT_TOLERANCES
    before, losses, after = (expected[name] for name in ("before", "losses", "after"))
    return {
        "before": of_value * _norm(before),
        # A loss near 0 is a difference of larger numbers, so its error does not shrink with it.
        "losses": of_value * max(_norm(losses), _norm(before)),
        "after": of_value * _norm(after) + of_change * _norm(after - before),
    }


def _trial(steps: _Steps, x: NDArray[Any], y: NDArray[Any], lr: float) -> _Trial:
    """Raises `lr` until the step stands out; otherwise a step that does nothing would pass."""
    while True:
        expected = steps.take(x, y, lr)
        tolerances = _tolerances(steps.trainer, expected)
        change = _norm(expected["after"] - expected["before"])
        if change > 2 * tolerances["after"] or lr >= 0.1:
            # Some plans magnify a last bit: a code flips, or AdamW makes a whole step of a gradient
            # that is only rounding noise, as a bias before a norm has. Nudges show by how much.
            others = [steps.take(nudged, y, lr) for nudged in _nudged(steps.trainer, x)]
            allowed = {
                name: error + 3 * max(_norm(other[name] - expected[name]) for other in others)
                for name, error in tolerances.items()
            }
            if change > 2 * allowed["after"] or lr >= 0.1:
                widening = max(allowed[name] / (tolerances[name] or 1) for name in allowed)
                return _Trial(x, y, lr, expected, allowed, widening)
        lr *= 8


def _steadiest_trial(steps: _Steps, x: NDArray[Any], y: NDArray[Any], lr: float) -> _Trial:
    """Prefers samples in which no code flips, since allowing for a flip would hide faults too."""
    trainer = steps.trainer
    predictions = np.stack([trainer.model.predict(nudged) for nudged in _nudged(trainer, x)])
    order = np.argsort(np.ptp(predictions, axis=0).reshape(len(x), -1).max(axis=1), kind="stable")
    trials = []
    for rows in order.reshape(-1, SAMPLES)[:4]:
        trials.append(_trial(steps, x[rows], y[rows], lr))
        if trials[-1].widening < 2:
            break
    return min(trials, key=lambda trial: trial.widening)


def self_check(
    trainer: Learner, samples: tuple[ArrayLike, ArrayLike | None] | None, readings: Readings
) -> str:
    """The text of self_check.h, for a trainer that holds one sample at a time."""
    if samples is not None and (not isinstance(samples, tuple | list) or len(samples) != 2):
        raise ArgumentError("samples must be a pair (x, y)")
    model, (loss, each, last, lr) = trainer.model, trainer.lessons
    chooses = samples is None and _rounds(trainer)
    count = _CANDIDATES if chooses else SAMPLES
    checked = Samples.labelled(model, loss, *(samples or random_samples(model, loss, count, 0)))
    x, y, _, _ = checked.piece(range(min(count, len(checked))))
    if y is None:  # The example passes targets on, even where the library ignores them.
        y = np.zeros((len(x), *model.output_shape), np.float32)
    if samples is not None:
        readings.check(x)
    x = readings.nearest(x)
    if checked.has_labels:
        y = (y[:, None] == np.arange(model.output_shape[0])).astype(np.float32)

    choose = _steadiest_trial if chooses else _trial
    x, y, lr, expected, allowed, _ = choose(_Steps(trainer), x, y, lr)
    macros = {f"{name.upper()}_ALLOWED": error for name, error in allowed.items()}
    macros["LEARNING_RATE"] = lr
    arrays = {"inputs": readings.of(x), "targets": y} | {
        f"expected_{k}": v for k, v in expected.items()
    }
    lines = ["/* Generated: samples, and what Python got for them. */", f"#define SAMPLES {len(x)}"]
    lines += [f"#define {name} {c_text.single(value)}" for name, value in macros.items()]
    lines += [f"#define LESSON(x, target, loss) {each}", f"#define END_OF_LESSONS {last}"]
    for name, array in arrays.items():
        c_type, literal = (
            ("float", c_text.single) if array.dtype.kind == "f" else (readings.c_type, str)
        )
        values = c_text.initializer(map(literal, array.ravel().tolist()))
        lines.append(f"\nstatic const {c_type} {name}[] = {values};")
    return "\n".join(lines) + "\n"
