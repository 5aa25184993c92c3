"""Opening a model file of any kind, and keeping a record of the training beside the weights."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from packgrad import odts
from packgrad.cli.datasets.habits import Habits, stored_habits
from packgrad.cli.descriptions import read_description
from packgrad.core.errors import ArgumentError, FileFormatError
from packgrad.odts.encoding import MAGIC
from packgrad.training.checkpoints import container, loading, saving
from packgrad.training.model import Sequential
from packgrad.training.trainer import Trainer

_KEY = "record"


@dataclass
class Record:
    """What the commands know of a run, and a trainer does not. `pg.load` passes over it."""

    #: The names of the columns that the model was trained on.
    channels: list[str] = field(default_factory=list)
    #: Whatever must stay the same for a resumed run to give the same bytes.
    settings: dict[str, Any] = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    #: None if no table was read, and in files of the first release.
    habits: Habits | None = None


class ModelFile(NamedTuple):
    model: Sequential
    #: Whether the weights came from the file.
    pretrained: bool
    record: Record
    loss: str = "cross_entropy"
    has_trainer: bool = False


def open_model(
    path: str, input_shape: Sequence[int] | None = None, seed: int | None = 0
) -> ModelFile:
    """A checkpoint, an ODTS file or a TOML description, told apart by content and then suffix.

    `seed` decides a description's initial weights. With None it gets none.
    """
    with open(path, "rb") as file:
        start = file.read(9)
    suffix = Path(path).suffix.lower()
    if start.startswith(MAGIC) or (suffix == ".odts" and start[7:] != b"\0{"):
        if input_shape is None:
            raise ArgumentError(
                f"{path}: an ODTS file does not store the shape of a sample; pass it, as in "
                "--input-shape 6,128"
            )
        return ModelFile(odts.load(path, input_shape), True, Record())
    if start[7:] == b"\0{" or suffix == ".safetensors":
        opened = _open_checkpoint(path)
    elif suffix in (".csv", ".tsv", ".npy", ".npz", ".pt", ".pth", ".onnx", ".tflite", ".h5"):
        raise FileFormatError(f"{path}: MODEL must be a TOML file, a checkpoint or an ODTS file")
    else:
        opened = ModelFile(read_description(path, seed), False, Record())
    if input_shape is not None and tuple(input_shape) != opened.model.input_shape:
        raise ArgumentError(
            f"{path} has its own input_shape, {list(opened.model.input_shape)}; leave out "
            "--input-shape"
        )
    return opened


def _open_checkpoint(path: str) -> ModelFile:
    with loading.opened(path) as (document, arrays):
        stored, record = document.get(_KEY), Record()
        if stored is not None:
            record = Record(
                [str(name) for name in container.field(stored, "channels", list)],
                container.field(stored, "settings", dict),
                [float(loss) for loss in container.field(stored, "losses", list)],
                [float(loss) for loss in container.field(stored, "validation_losses", list)],
                None if stored.get("habits") is None else stored_habits(stored["habits"]),
            )
        loss = document.get("trainer", {}).get("loss", "cross_entropy")
        model = loading.read_model(document, arrays, Sequential)
        return ModelFile(model, True, record, loss, "trainer" in document)


def model_digest(model: Sequential) -> str:
    """Changes with a model's layers, weights, precisions, freezing, scaling and classes."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return hashlib.sha256(path.read_bytes()).hexdigest()


def save_with_record(trainer: Trainer, record: Record, path: str) -> None:
    """Writes the trainer's checkpoint and the record as one file, so neither can lag behind."""
    saving.save_trainer(trainer, path, Sequential, Trainer, {_KEY: asdict(record)})
