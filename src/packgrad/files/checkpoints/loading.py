"""From a file to a model or a trainer. Nothing in the file is trusted.

Models and trainers import this package to save themselves, so it gets their classes as arguments.
"""

from __future__ import annotations

import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import numpy as np

from packgrad.core import Tensor, checks
from packgrad.core.errors import BudgetError, FileFormatError, PackgradError
from packgrad.core.formats import FLOAT32
from packgrad.files.checkpoints.container import Arrays, Document, field, take_tensor, unpack
from packgrad.files.checkpoints.recipes import Decoder
from packgrad.graph.planning.plan import Plan
from packgrad.learning.replay.store import Replay, Source
from packgrad.learning.snapshot import Snapshot
from packgrad.model.graphs import (
    STANDARDIZATION,
    TARGET_STANDARDIZATION,
    THRESHOLD,
    Network,
    inference_graph,
    weights_of,
)
from packgrad.model.heads import TAUGHT, head_of
from packgrad.model.losses import Loss, loss_named
from packgrad.model.scaling import Scaling, checked, fits
from packgrad.registry import Layer, Precision
from packgrad.registry.layer import named_parameters, walk
from packgrad.registry.parameter import replace_value
from packgrad.support.files import checked_path
from packgrad.support.limits import LIMITS, check_activations, check_limit
from packgrad.training.fitting import UsualBatch
from packgrad.training.graphs import training_graph
from packgrad.training.optimizers import Optimizer
from packgrad.training.statistics import USUAL_GROUP, use_batch_statistics

#: A trainer's arguments, and its snapshot's numbers, that a file holds under the same names.
OPTIONS = ("loss", "micro_batch", "seed", "budget")
#: Those that a file names only if they are set.
LATER_OPTIONS = ("online", "class_weight", "label_smoothing")
COUNTERS = ("epoch", "steps", "samples", "pending")
_LONGEST_REASON = 1000


class Model(Network, Protocol):
    classes: list[Any] | None
    threshold: float | None
    _channel_axis: int | None

    @property
    def channel_axis(self) -> int: ...
    @channel_axis.setter
    def channel_axis(self, axis: int | None) -> None: ...
    @property
    def standardized_shape(self) -> checks.Shape: ...
    def _set_scaling(self, scaling: Scaling) -> None: ...


class Training(Protocol):
    _origins: dict[str, str]

    @property
    def model(self) -> Model: ...
    @property
    def optimizer(self) -> Optimizer: ...
    @property
    def loss(self) -> str: ...
    @property
    def micro_batch(self) -> int: ...
    @property
    def replay(self) -> Replay | None: ...
    def snapshot(self) -> Snapshot: ...
    def restore(self, snapshot: Snapshot) -> None: ...


_Model = TypeVar("_Model", bound=Model)
_Trainer = TypeVar("_Trainer", bound=Training)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[Document, Arrays]]:
    """A file's content. Any error while it is being used is blamed on the file."""
    name = checked_path(path)
    with open(name, "rb") as file, refusing(f"cannot load {name}"):
        yield unpack(file)


@contextmanager
def refusing(action: str) -> Iterator[None]:
    """Blames the file for any error, since its values reach layers that can raise anything."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, PackgradError)
        reason = str(error) if known else f"{type(error).__name__}: {error}"
        raise FileFormatError(f"{action}: {reason[:_LONGEST_REASON]}") from error


def read_model(document: Document, arrays: Arrays, make_model: Callable[..., _Model]) -> _Model:
    """Takes the model's tensors out of `arrays`."""
    described, decoder = field(document, "model", dict), Decoder()
    shape = checks.checked_shape("input_shape", field(described, "input_shape", list))
    layers = decoder.decode(field(described, "layers", list))
    if not all(isinstance(layer, Layer) for layer in layers):
        raise FileFormatError("'layers' holds something that is not a layer")
    precisions = field(described, "precisions", dict)
    _set_by_path(layers, precisions, field({"notes": {}} | described, "notes", dict))
    check_activations(layers, shape)
    _set_parameters(layers, field(described, "frozen", list), arrays)
    model = make_model(*layers, input_shape=shape)
    model.channel_axis = described.get("channel_axis", _axis_of_columns(document, shape))
    if field(described, "standardized", bool):
        sizes = described.get("scaling_shape")
        model._set_scaling(_read_scaling(arrays, STANDARDIZATION, sizes, model.standardized_shape))
    model.classes = decoder.decode(field(described, "classes", object))
    _read_later_keys(model, described, arrays)
    check_limit("bytes in the arena", Plan(inference_graph(model, None, 1)).arena_bytes)
    if "trainer" not in document:
        _expect_no_more(arrays)
    return model


def _axis_of_columns(document: Document, shape: checks.Shape) -> int | None:
    """If a file states no channel axis: the one along which `train` laid a table's columns."""
    record = document.get("record")
    if not isinstance(record, dict) or not isinstance(names := record.get("channels"), list):
        return None
    if len(names) in shape and 1 < len(names) < math.prod(shape):
        return shape.index(len(names))
    is_square = shape == (shape[0], shape[0])
    return 0 if is_square and not names and record.get("habits") else None


def _read_scaling(arrays: Arrays, names: Sequence[str], sizes: Any, shape: checks.Shape) -> Scaling:
    """Without `sizes` it lies along the first axis, whether or not that holds the channels."""
    sizes = shape[:1] if sizes is None else checks.checked_shape("a scaling's shape", sizes)
    scaling = tuple(take_tensor(arrays, name, sizes, FLOAT32) for name in names)
    if not sizes or not fits(scaling, shape):
        raise FileFormatError(f"tensor {names[0]} of shape {sizes} does not fit samples of {shape}")
    return checked(scaling)


def _read_later_keys(model: Model, described: Document, arrays: Arrays) -> None:
    def take(name: str, shape: checks.Shape) -> Tensor:
        if not np.isfinite((tensor := take_tensor(arrays, name, shape, FLOAT32)).data).all():
            raise FileFormatError(f"tensor {name} holds a NaN or an infinity")
        return tensor

    parameters = named_parameters(model.layers)
    for key, factor in field({"lr_factors": {}} | described, "lr_factors", dict).items():
        if key not in parameters:
            raise FileFormatError(
                f"it has a learning-rate factor for {key!r}, but no such parameter"
            )
        parameters[key].lr_factor = factor
    if described.get("targets_standardized"):
        sizes = described.get("target_scaling_shape")
        scaling = _read_scaling(arrays, TARGET_STANDARDIZATION, sizes, model.output_shape)
        model.layers[-1]._target_scaling = scaling
    if described.get("has_added_classes") and (head := head_of(model.layers)) is not None:
        rows = model.layers[head].parameters()["weight"].shape[:1]
        model.layers[head]._taught = take(TAUGHT, rows)
    if described.get("has_threshold"):
        threshold = float(take(THRESHOLD, (1,)).data[0])
        model.threshold = None if threshold == np.finfo(np.float32).max else threshold


def _read_replay(described: Document, arrays: Arrays) -> Replay:
    replay = Replay(field(described, "per_class", int), field(described, "format", str))
    rows, size = checks.checked_shape("the replay store", field(described, "shape", list))
    slots = replay._slots(rows // replay.per_class, size).items()
    replay._tensors = {name: take_tensor(arrays, name, s.shape, s.format) for name, s in slots}
    classes = Decoder().decode(field(described, "classes", object))
    replay._source = Source(field(described, "front", str), classes)
    return replay


def _set_by_path(layers: list[Layer], precisions: Document, notes: Document) -> None:
    by_path = dict(itertools.islice(walk(layers), LIMITS["layers"] + 1))
    check_limit("layers", len(by_path))
    for what, given in (("a precision", precisions), ("notes", notes)):
        if strays := given.keys() - by_path.keys():
            raise FileFormatError(f"it has {what} for layer {min(strays)!r}, but no such layer")
    for path, layer in by_path.items():
        layer.precision = Precision(**precisions.get(path, {}))
    for path in notes:
        own = field(notes, path, dict)
        vars(by_path[path])["notes"] = {name: field(own, name, str) for name in own}


def _set_parameters(layers: list[Layer], frozen: list[str], arrays: Arrays) -> None:
    """Gives every parameter its value, so that no initializer will run."""
    parameters, frozen_keys = named_parameters(layers), set(frozen)
    if strays := frozen_keys - parameters.keys():
        raise FileFormatError(f"it freezes {strays.pop()!r}, but has no such parameter")
    for key, parameter in parameters.items():
        value = take_tensor(arrays, key, parameter.shape, parameter._format)
        if not value.format.quantized and not np.isfinite(value.data).all():
            raise FileFormatError(f"tensor {key} holds a NaN or an infinity")
        replace_value(parameter, value, value.format)
        parameter.trainable = key not in frozen_keys


def read_trainer(
    document: Document,
    arrays: Arrays,
    make_model: Callable[..., Model],
    make_trainer: Callable[..., _Trainer],
) -> _Trainer:
    if "trainer" not in document:
        raise FileFormatError(
            "it holds a model without training state; read it with pg.load and make a new Trainer"
        )
    model, described = read_model(document, arrays, make_model), field(document, "trainer", dict)
    optimizer = Decoder().decode(field(described, "optimizer", dict))
    if not isinstance(optimizer, Optimizer):
        raise FileFormatError("'optimizer' is not an optimizer")
    options: dict[str, Any] = {name: field(described, name, object) for name in OPTIONS}
    options |= {name: described[name] for name in LATER_OPTIONS if name in described}
    loss = loss_named(options["loss"], "class_weight" in options, options.get("label_smoothing", 0))
    micro_batch = checks.whole_number("micro_batch", options["micro_batch"])
    online = checks.flag("online", options.get("online", False))
    graph = training_graph(model, loss, optimizer, micro_batch, online=online)
    check_limit("bytes in the arena", Plan(graph).arena_bytes)
    if micro_batch == 1 and not described.get("single_samples"):
        options["micro_batch"] = _usual_micro_batch(model, loss, optimizer)
    tensors, source = weights_of(model), None
    if "replay" in described:
        options["replay"] = replay = _read_replay(field(described, "replay", dict), arrays)
        tensors, source = tensors | replay._tensors, replay._source
    for name, slot in graph.stored.items():
        if name not in tensors:
            tensors[name] = take_tensor(arrays, name, slot.shape, slot.format)
    _expect_no_more(arrays)
    counters: dict[str, Any] = {name: field(described, name, int) for name in COUNTERS}
    if "guard" in described:
        counters["guard"] = field(described, "guard", dict)
    snapshot = Snapshot(tensors, field(described, "first_steps", dict), **counters, source=source)
    try:
        trainer = make_trainer(model, optimizer, **options)
    except BudgetError as error:
        if error.least is None:
            raise
        # Another release may have counted fewer bytes, and its files must still open.
        trainer = make_trainer(model, optimizer, **options | {"budget": error.least})
        warnings.warn(
            f"the file's budget is {options['budget']:,} bytes, but training now needs "
            f"{error.least:,}, so the budget was raised to that",
            stacklevel=3,
        )
    trainer.restore(snapshot)
    origins = field({"origins": {}} | described, "origins", dict)
    trainer._origins = {values: field(origins, values, str) for values in origins}
    return trainer


def _usual_micro_batch(model: Model, loss: Loss, optimizer: Optimizer) -> int:
    """A model whose batch statistics would pass the limit takes single samples."""
    if use_batch_statistics(model.layers):
        plan = Plan(training_graph(model, loss, optimizer, USUAL_GROUP))
        if plan.arena_bytes > LIMITS["bytes in the arena"]:
            return 1
    return UsualBatch(1)


def _expect_no_more(arrays: Arrays) -> None:
    if arrays:
        raise FileFormatError(f"it holds the tensor {min(arrays)!r}, which belongs to nothing")
