"""Finished trials in a folder, each under a digest of all that decides its outcome."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from packgrad.core import Format
from packgrad.core.errors import FileFormatError
from packgrad.files.checkpoints.container import arrays_of, pack, refusing, take_tensor, unpack
from packgrad.files.checkpoints.learners import COUNTERS
from packgrad.learning.snapshot import Snapshot
from packgrad.model.graphs import weights_of
from packgrad.registry.layer import walk
from packgrad.searching.trials import Outcome, Problem, Trial
from packgrad.support.files import checked_path, write_atomically
from packgrad.support.version import __version__

_PLAIN = (int, float, str, tuple, list, np.generic, np.ndarray)


class Store:
    def __init__(self, folder: str | os.PathLike[str], problem: Problem) -> None:
        self._folder, self._optimizer = Path(checked_path(folder)), problem.optimizer
        self._folder.mkdir(parents=True, exist_ok=True)
        self._fingerprint = _fingerprint(problem)

    def load(self, trial: Trial) -> Outcome | None:
        """The stored outcome, or None if it is missing or damaged."""
        path = self._path(trial)
        try:
            with refusing("cannot load the trial"), path.open("rb") as file:
                document, arrays = unpack(file)
                if document["trial"] != path.stem:
                    return None
                snapshot = None
                if state := document["state"]:
                    tensors = {
                        name: take_tensor(arrays, name, tuple(shape), Format(format))
                        for name, (shape, format) in state.pop("tensors").items()
                    }
                    snapshot = Snapshot(tensors, **state)
                return Outcome(**document["outcome"], snapshot=snapshot)
        except FileFormatError:
            return None

    def save(self, trial: Trial, outcome: Outcome) -> None:
        path, described = self._path(trial), dict(vars(outcome))
        state, arrays = None, {}
        if (snapshot := described.pop("snapshot")) is not None:
            state = {name: getattr(snapshot, name) for name in (*COUNTERS, "first_steps", "guard")}
            state["tensors"] = {k: (t.shape, str(t.format)) for k, t in snapshot.tensors.items()}
            arrays = arrays_of(snapshot.tensors)
        document = {"trial": path.stem, "outcome": described, "state": state}
        write_atomically(path, pack(document, arrays))

    def _path(self, trial: Trial) -> Path:
        # A schedule can be any function, so it is known by its values.
        optimizer = trial.configuration.optimizer_from(self._optimizer)
        rates = [optimizer.lr_at(epoch) for epoch in range(trial.epochs)]
        changes = trial.configuration.to_dict() | {"lr": rates}
        key = repr((self._fingerprint, sorted(changes.items()), trial.seed))
        return self._folder / f"trial-{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"


def _fingerprint(problem: Problem) -> str:
    weights = arrays_of(weights_of(problem.model))
    digest = hashlib.sha256()
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        digest.update(repr([*_settings(problem), *weights]).encode())
    data = (array for array in (*problem.training, *problem.validation) if array is not None)
    for array in (*weights.values(), *data):
        digest.update(repr((array.shape, array.dtype.str)).encode())
        # In pieces, so that a strided array is never copied whole.
        for piece in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], order="C"):
            digest.update(np.asarray(piece).tobytes())
    return digest.hexdigest()


def _settings(problem: Problem) -> Iterator[object]:
    yield __version__, problem.loss, problem.batch_size, problem.budget, problem.model.input_shape
    settings = vars(problem.optimizer).items()
    yield type(problem.optimizer), {k: v for k, v in settings if k != "lr" and v is not None}
    for path, layer in walk(problem.model.layers):
        yield path, type(layer), layer, layer.precision
        yield {k: v for k, v in vars(layer).items() if k[0] != "_" and isinstance(v, _PLAIN)}
        yield {name: (p, p.frozen) for name, p in layer.parameters().items()}
        yield from ((k, p.lr_factor) for k, p in layer.parameters().items() if p.lr_factor != 1)
