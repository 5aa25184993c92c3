"""Opening a model file of any kind, and keeping a record of the training beside the weights."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packgrad import odts
from packgrad.core.checks import one_of
from packgrad.core.errors import ArgumentError, FileFormatError, ShapeError
from packgrad.data.datasets.column_mapping import ColumnMapping, stored_mapping
from packgrad.data.datasets.targets import Task, task_of
from packgrad.files.checkpoints import container, learners, models
from packgrad.files.descriptions import read_description
from packgrad.importing.keras import reader as keras
from packgrad.importing.keras.file import HDF5_MAGIC
from packgrad.importing.onnx import reader as onnx
from packgrad.importing.tflite import reader as tflite
from packgrad.model.losses import LOSSES
from packgrad.model.sequential import Sequential
from packgrad.odts.encoding import MAGIC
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
    column_mapping: ColumnMapping | None = None
    #: Of two classes with one output, the one that the output does not stand for.
    negative: str | int | None = None
    #: The labels that a model of normal data was trained on.
    normal: list[str] = field(default_factory=list)
    #: The part of their paths that gave files their classes.
    class_from: str | None = None
    #: Whether rows with a whole sample had the other layout than the model, unless a header told.
    interleaved: bool | None = None
    sample_rate: float | None = None

    @property
    def label_names(self) -> list[str] | None:
        """Those of the label columns, if there were several."""
        places = self.column_mapping.labels if self.column_mapping else []
        return [place.name or str(place.index) for place in places] if len(places) > 1 else None


class ModelFile(NamedTuple):
    model: Sequential
    #: Whether the weights came from the file.
    pretrained: bool
    record: Record
    loss: str = "cross_entropy"
    has_trainer: bool = False
    has_replay: bool = False

    @property
    def task(self) -> Task:
        return task_of(self.loss, self.model.output_shape)

    @property
    def has_classes(self) -> bool:
        return self.task in (Task.CLASSES, Task.FLAGS)

    @property
    def is_two_way(self) -> bool:
        """Whether one output tells two classes apart."""
        return LOSSES[self.loss].is_binary and self.model.output_shape == (1,)

    @property
    def classes(self) -> list[Any]:
        if not self.is_two_way:
            return classes_of(self.model)
        (positive,), negative = self.model.classes or [1], self.record.negative
        if negative is None:
            negative = 0 if positive == 1 else f"not {positive}"
        return [negative, positive]


def class_count(model: Sequential) -> int:
    if len(model.output_shape) != 1:
        raise ShapeError(
            f"a classifier has one output for each class, but this model's output has shape "
            f"{model.output_shape}; end it with Flatten and Linear, or pass --loss mse or "
            "--loss reconstruction"
        )
    return model.output_shape[0]


def classes_of(model: Sequential) -> list[Any]:
    return model.classes or list(range(class_count(model)))


class Request(NamedTuple):
    path: str
    input_shape: Sequence[int] | None
    seed: int | None


class Kind(NamedTuple):
    """A kind of model file: what its content has at `offset`, and the suffixes that it goes by."""

    magic: bytes
    offset: int
    suffixes: tuple[str, ...]
    open: Callable[[Request], ModelFile]


def open_model(
    path: str, input_shape: Sequence[int] | None = None, seed: int | None = 0
) -> ModelFile:
    """A file of one of `_KINDS`, told apart by content and then suffix, or a TOML description.

    `seed` decides a description's initial weights. With None it gets none.
    """
    with open(path, "rb") as file:
        start = file.read(16)
    suffix = Path(path).suffix.lower()
    kinds = [kind for kind in _KINDS if start.startswith(kind.magic, kind.offset)]
    kinds += [kind for kind in _KINDS if suffix in kind.suffixes]
    if kinds:
        opened = kinds[0].open(Request(path, input_shape, seed))
    elif suffix in _OTHER_SUFFIXES:
        raise FileFormatError(f"{path}: MODEL must be {KINDS_IN_WORDS}")
    else:
        opened = ModelFile(read_description(path, seed), False, Record())
    if input_shape is not None and tuple(input_shape) != opened.model.input_shape:
        raise ArgumentError(
            f"{path} has its own input_shape, {list(opened.model.input_shape)}; leave out "
            "--input-shape"
        )
    return opened


def _open_odts(request: Request) -> ModelFile:
    if request.input_shape is None:
        raise ArgumentError(
            f"{request.path}: an ODTS file does not store the shape of a sample; pass it, as in "
            "--input-shape 6,128"
        )
    return ModelFile(odts.load(request.path, request.input_shape), True, Record())


def _imported(read: Callable[[str], Sequential], request: Request) -> ModelFile:
    return ModelFile(read(request.path), True, Record())


def _open_checkpoint(request: Request) -> ModelFile:
    with container.opened(request.path) as (document, arrays):
        record = Record() if document.get(_KEY) is None else _stored_record(document[_KEY])
        model = models.read_model(document, arrays)
        trainer = document.get("trainer", {})
        loss = one_of("loss", trainer.get("loss", _evident_loss(model)), LOSSES)
        return ModelFile(model, True, record, loss, "trainer" in document, "replay" in trainer)


def _stored_record(stored: Any) -> Record:
    def items(key: str, convert: type) -> list[Any]:
        return [convert(item) for item in container.field(stored, key, list)]

    def optional(key: str, kind: type, absent: object = None) -> Any:
        if key not in stored:
            return absent
        return None if stored[key] is None else container.field(stored, key, kind)

    return Record(
        channels=items("channels", str),
        settings=container.field(stored, "settings", dict),
        losses=items("losses", float),
        validation_losses=items("validation_losses", float),
        column_mapping=None if stored.get("habits") is None else stored_mapping(stored["habits"]),
        negative=stored.get("negative"),
        normal=items("normal", str) if "normal" in stored else [],
        # Where these two are absent, the run had no choice.
        class_from=optional("class_from", str, "name"),
        interleaved=optional("interleaved", bool, False),
        sample_rate=optional("sample_rate", float),
    )


def _evident_loss(model: Sequential) -> str:
    if model.threshold is not None:
        return "reconstruction"
    return "cross_entropy" if model.target_standardization is None else "mse"


_C_SOURCE = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc", ".ino")
_KINDS = (
    Kind(MAGIC, 0, (".odts",), _open_odts),
    Kind(b"\0{", 7, (".safetensors",), _open_checkpoint),
    # A zip file may as well be NumPy's or PyTorch's, so a .keras file is known by its suffix.
    Kind(HDF5_MAGIC, 0, (".h5", ".hdf5", ".keras"), partial(_imported, keras.from_keras)),
    Kind(
        tflite.MAGIC,
        tflite.MAGIC_OFFSET,
        (".tflite", ".lite", *_C_SOURCE),
        partial(_imported, tflite.from_tflite),
    ),
    Kind(onnx.MAGIC, 0, (".onnx",), partial(_imported, onnx.from_onnx)),
)
KINDS_IN_WORDS = (
    "a TOML file, a checkpoint, an ODTS file, a Keras file, an ONNX file, "
    "or a .tflite file or its C array"
)
_OTHER_SUFFIXES = (".csv", ".tsv", ".npy", ".npz", ".pt", ".pth")


def model_digest(model: Sequential) -> str:
    """Changes with a model's layers, weights, precisions, freezing, scaling and classes."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return hashlib.sha256(path.read_bytes()).hexdigest()


def save_with_record(trainer: Trainer, record: Record, path: str) -> None:
    """Writes the trainer's checkpoint and the record as one file, so neither can lag behind."""
    stored = asdict(record)
    stored["habits"] = stored.pop("column_mapping")
    learners.save_trainer(trainer, path, {_KEY: stored})
