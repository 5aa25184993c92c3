"""How near an int8 model comes to the float model that it was made from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.model.sequential import Sequential
from packgrad.registry.layer import describe

Floats = NDArray[np.floating[Any]]

#: An error of 15% leaves 2% of the variance unexplained. Classes bear more, unless they change.
_MOST_ERROR, _MOST_ERROR_OF_LOGITS, _MOST_CHANGED = 0.15, 0.3, 0.01
#: Two scores that are closer than this share of the spread are a tie, which may fall either way.
_TIE = 0.1
_SAMPLES_TO_BLAME = 64


class Gap(NamedTuple):
    #: The root mean square of the differences, as a share of the outputs' spread.
    error: float
    #: The share of the samples that clearly got another class.
    changed: float
    is_acceptable: bool

    def __str__(self) -> str:
        if self.changed > _MOST_CHANGED:
            return f"would give {self.changed:.0%} of these samples another class"
        return f"would miss the outputs by {self.error:.0%} of their spread"


class Reference:
    """What the first `stop` layers of a float model give. Its targets are not standardized."""

    def __init__(self, model: Sequential, stop: int, x: NDArray[Any]) -> None:
        self._model, self._stop, self._x = model, stop, x
        #: A row for each sample.
        self.outputs = self._rows(model[:stop].predict(x))
        # Samples show little spread if they are few, or if the model is untrained.
        size = _usual_size(self.outputs)
        least = max(min(size, 1) / 2, size / len(x), 1e-30)
        self._spread = max(_usual_size(self.outputs - np.median(self.outputs, axis=0)), least)
        self._has_classes = model.classes is not None or stop < len(model)
        rebuilds = model.output_shape[0] == np.prod(model.standardized_shape)
        self._chooses = len(model.output_shape) == 1 and (self._has_classes or not rebuilds)

    def gap(self, converted: Sequential) -> Gap:
        outputs, changed = self._rows(converted[: self._stop].predict(self._x)), 0.0
        if self._chooses:
            picked = self.outputs[np.arange(len(outputs)), outputs.argmax(axis=1)]
            count = int((self.outputs.max(axis=1) - picked > _TIE * self._spread).sum())
            changed = count / len(outputs) if count > 1 else 0.0
        error = self._error(outputs)
        most = _MOST_ERROR_OF_LOGITS if self._has_classes else _MOST_ERROR
        return Gap(error, changed, error <= most and changed <= _MOST_CHANGED)

    def culprit(self, converted: Sequential) -> str:
        """Names the layer that adds most to the error, as one after another is converted."""
        errors = [0.0]
        for stop in range(1, self._stop + 1):
            features = converted[:stop].predict(self._x[:_SAMPLES_TO_BLAME])
            errors.append(self._error(self._rows(self._model[stop : self._stop].predict(features))))
        index = int(np.diff(errors).argmax())
        return describe(str(index), self._model[index])

    def _rows(self, outputs: Floats) -> Floats:
        """Without the classes that are hidden, whose logits follow the lowest of the others."""
        rows = outputs.reshape(len(outputs), -1).astype(np.float64)
        return np.delete(rows, self._model.untaught, axis=1)

    def _error(self, outputs: Floats) -> float:
        """Of the first samples' outputs. No sample counts more than a whole spread."""
        squares = np.square((outputs - self.outputs[: len(outputs)]) / self._spread).mean(axis=1)
        return float(np.sqrt(np.fmin(squares, 1).mean()))


def _usual_size(rows: Floats) -> float:
    """Their root mean square, in which the largest tenth count only as much as the next."""
    squares = np.square(rows).mean(axis=1)
    return float(np.sqrt(np.minimum(squares, np.quantile(squares, 0.9, method="lower")).mean()))
