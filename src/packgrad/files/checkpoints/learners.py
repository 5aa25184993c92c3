"""A trainer in a checkpoint, beside its model. Nothing in a file is trusted."""

from __future__ import annotations

import os
import warnings
from typing import Any

from packgrad.core import checks
from packgrad.core.errors import BudgetError, FileFormatError
from packgrad.files.checkpoints.container import (
    Arrays,
    Document,
    expect_no_more,
    field,
    take_tensor,
    write,
)
from packgrad.files.checkpoints.models import describe_model, encode_named, read_model
from packgrad.files.checkpoints.recipes import Decoder
from packgrad.graph.planning.plan import Plan
from packgrad.learning.replay.store import EXAMPLES, Replay, Source
from packgrad.learning.snapshot import Snapshot
from packgrad.model.graphs import (
    weights_of,
)
from packgrad.model.losses import Loss, loss_named
from packgrad.model.sequential import Sequential
from packgrad.support.limits import LIMITS, check_limit
from packgrad.training.fitting import UsualBatch
from packgrad.training.graphs import training_graph
from packgrad.training.optimizers import Optimizer
from packgrad.training.statistics import USUAL_GROUP, use_batch_statistics
from packgrad.training.trainer import Trainer

#: A trainer's arguments, and its snapshot's numbers, that a file holds under the same names.
OPTIONS = ("loss", "micro_batch", "seed", "budget")
#: Those that a file names only if they are set.
LATER_OPTIONS = ("online", "class_weight", "label_smoothing")
COUNTERS = ("epoch", "steps", "samples", "pending")


def save_trainer(
    trainer: Trainer,
    path: str | os.PathLike[str],
    extra: Document | None = None,
) -> None:
    """`extra` holds further keys of the metadata, which loading passes over."""
    snapshot = trainer.snapshot()
    described = {
        "optimizer": encode_named("the optimizer", trainer.optimizer),
        **{name: getattr(trainer, name) for name in OPTIONS},
        **{name: getattr(snapshot, name) for name in COUNTERS},
        "first_steps": snapshot.first_steps,
    }
    document: Document = {
        "model": describe_model(trainer.model),
        "trainer": described,
        **(extra or {}),
    }
    later = {name: value for name in LATER_OPTIONS if (value := getattr(trainer, name))}
    if trainer.replay is not None and snapshot.source is not None:
        front, classes = snapshot.source
        later["replay"] = {
            "per_class": trainer.replay.per_class,
            "format": str(trainer.replay.format),
            "shape": snapshot.tensors[EXAMPLES].shape,
            "front": front,
            "classes": encode_named("the classes", classes),
        }
    described |= later
    if trainer.micro_batch == 1 and not isinstance(trainer.micro_batch, UsualBatch):
        described["single_samples"] = True
    if any(snapshot.guard.values()):
        described["guard"] = snapshot.guard
    if trainer._origins:
        described["origins"] = trainer._origins
    if record := getattr(trainer, "record", None):
        document.setdefault("record", record)
    write(path, document, snapshot.tensors, read_trainer)


def read_trainer(
    document: Document,
    arrays: Arrays,
) -> Trainer:
    if "trainer" not in document:
        raise FileFormatError(
            "it holds a model without training state; read it with pg.load and make a new Trainer"
        )
    model, described = read_model(document, arrays), field(document, "trainer", dict)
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
    expect_no_more(arrays)
    counters: dict[str, Any] = {name: field(described, name, int) for name in COUNTERS}
    if "guard" in described:
        counters["guard"] = field(described, "guard", dict)
    snapshot = Snapshot(tensors, field(described, "first_steps", dict), **counters, source=source)
    try:
        trainer = Trainer._reopened(model, optimizer, **options)
    except BudgetError as error:
        if error.least is None:
            raise
        # Another release may have counted fewer bytes, and its files must still open.
        trainer = Trainer._reopened(model, optimizer, **options | {"budget": error.least})
        warnings.warn(
            f"the file's budget is {options['budget']:,} bytes, but training now needs "
            f"{error.least:,}, so the budget was raised to that",
            stacklevel=3,
        )
    trainer.restore(snapshot)
    trainer.record = field({"record": {}} | document, "record", dict)
    origins = field({"origins": {}} | described, "origins", dict)
    trainer._origins = {values: field(origins, values, str) for values in origins}
    return trainer


def _read_replay(described: Document, arrays: Arrays) -> Replay:
    replay = Replay(field(described, "per_class", int), field(described, "format", str))
    rows, size = checks.checked_shape("the replay store", field(described, "shape", list))
    slots = replay._slots(rows // replay.per_class, size).items()
    replay._tensors = {name: take_tensor(arrays, name, s.shape, s.format) for name, s in slots}
    classes = Decoder().decode(field(described, "classes", object))
    replay._source = Source(field(described, "front", str), classes)
    return replay


def _usual_micro_batch(model: Sequential, loss: Loss, optimizer: Optimizer) -> int:
    """A model whose batch statistics would pass the limit takes single samples."""
    if use_batch_statistics(model.layers):
        plan = Plan(training_graph(model, loss, optimizer, USUAL_GROUP))
        if plan.arena_bytes > LIMITS["bytes in the arena"]:
            return 1
    return UsualBatch(1)
