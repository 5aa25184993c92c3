"""Tells an iterable of batches, such as a DataLoader, from an array of samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from packgrad.core.errors import ArgumentError
from packgrad.model.graphs import Network
from packgrad.model.losses import Loss
from packgrad.model.samples import Samples


def are_batches(x: Any, model: Network, loss: Loss) -> bool:
    """Whether `x`, which came without a y, holds batches."""
    if hasattr(x, "__array__") or not isinstance(x, Iterable):
        return False
    if loss.needs_targets or not isinstance(x, list | tuple) or not x:
        return True
    try:
        return isinstance(x[0], tuple) or np.ndim(x[0]) > len(model.input_shape)
    except ValueError:  # parts of unlike shapes, such as [x, y], are no sample
        return True


class Batches:
    """Gives checked samples, anew in each epoch."""

    def __init__(self, source: Iterable[Any], model: Network, loss: Loss, epochs: int) -> None:
        if epochs > 1 and isinstance(source, Iterator):
            raise ArgumentError(
                "a generator or an iterator serves for one epoch only; pass something that can be "
                "gone through again, such as a DataLoader, or call fit once for each epoch"
            )
        self._source, self._model, self._loss = source, model, loss

    def __iter__(self) -> Iterator[Samples]:
        number = -1
        for number, batch in enumerate(self._source):
            try:
                yield Samples.labelled(self._model, self._loss, *self._pair(batch))
            except ValueError as error:
                error.args = (f"in batch {number}, {error}",)
                raise
        if number < 0:
            raise ArgumentError("there are no batches; give at least one in each epoch")

    def expected(self) -> int:
        """How many an epoch has, or 0 if the source does not say."""
        try:
            return len(self._source) if isinstance(self._source, Sized) else 0
        except TypeError:  # a DataLoader of a stream
            return 0

    def _pair(self, batch: Any) -> tuple[Any, Any]:
        parts = batch if isinstance(batch, list | tuple) else (batch,)
        if len(parts) != 1 + self._loss.needs_targets:
            expected = "a pair (x, y)" if self._loss.needs_targets else "x alone"
            raise ArgumentError(f"each batch must be {expected}; for arrays, call fit(x, y)")
        return parts[0], parts[1] if self._loss.needs_targets else None
