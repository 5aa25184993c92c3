"""A learner in a checkpoint, beside its model. Nothing in a file is trusted."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from packgrad.core.errors import BudgetError, FileFormatError
from packgrad.files.checkpoints.container import (
    Arrays,
    Document,
    expect_no_more,
    field,
    opened,
    take_tensor,
    write,
)
from packgrad.files.checkpoints.models import describe_model, encode_named, read_model
from packgrad.files.checkpoints.recipes import Decoder
from packgrad.learning.learner import Learner
from packgrad.learning.parts import Part, tensors_of
from packgrad.learning.prototypes import learners as learners  # which adds their kinds
from packgrad.learning.snapshot import Snapshot
from packgrad.model.graphs import weights_of
from packgrad.training.trainer import Trainer

#: A snapshot's numbers, which a file holds under the same names.
COUNTERS = ("epoch", "steps", "samples", "pending")
#: With those and the parts' entries, all else that a file says of a learner are its settings.
_STATE = (*COUNTERS, "kind", "first_steps", "guard", "origins", "parts")

_Learner = TypeVar("_Learner", bound=Learner)


def save_learner(learner: Learner, path: str | os.PathLike[str]) -> None:
    snapshot = learner.snapshot()
    described = {
        "kind": learner.kind,
        **_encoded(learner.settings()),
        **{name: getattr(snapshot, name) for name in (*COUNTERS, "first_steps", "guard")},
        "origins": learner.blob_origins,
        "parts": {name: _encoded(entry) for name, entry in snapshot.entries.items()},
    }
    document = {"model": describe_model(learner.model), "trainer": described}
    record = {"record": learner.record} if learner.record else {}
    write(path, document | record, snapshot.tensors, partial(read_learner, expected=Learner))


def load_learner(path: str | os.PathLike[str], expected: type[_Learner]) -> _Learner:
    with opened(path) as (document, arrays):
        return read_learner(document, arrays, expected)


def read_learner(document: Document, arrays: Arrays, expected: type[_Learner]) -> _Learner:
    if "trainer" not in document:
        raise FileFormatError(
            "it holds a model without training state; read it with pg.load and make a new "
            f"{expected.kind}"
        )
    described = {"kind": Trainer.kind, "origins": {}} | field(document, "trainer", dict)
    kind = _kind_of(described, expected)
    model, entries = read_model(document, arrays), _entries_of(described)
    parts = [
        Part.kinds[name].from_entry(entry, partial(take_tensor, arrays))
        for name, entry in entries.items()
    ]
    settings = {name: value for name, value in described.items() if name not in (*_STATE, *entries)}
    settings = kind.checked_settings(model, _decoded(settings))
    try:
        learner = kind.reopen(model, parts, settings)
    except BudgetError as error:
        if error.least is None:
            raise
        # Another release may have counted fewer bytes, and its files must still open.
        learner = kind.reopen(model, parts, settings | {"budget": error.least})
        warnings.warn(
            f"the file's budget is {settings['budget']:,} bytes, but training now needs "
            f"{error.least:,}, so the budget was raised to that",
            stacklevel=4,
        )
    graph = learner.plan.graph
    tensors = weights_of(model) | tensors_of(parts, graph)
    for name, slot in graph.stored.items():
        if name not in tensors:
            tensors[name] = take_tensor(arrays, name, slot.shape, slot.format)
    expect_no_more(arrays)
    counters: dict[str, Any] = {name: field(described, name, int) for name in COUNTERS}
    if "guard" in described:
        counters["guard"] = field(described, "guard", dict)
    first_steps = field(described, "first_steps", dict)
    learner.restore(Snapshot(tensors, first_steps, entries=entries, **counters))
    origins = field(described, "origins", dict)
    learner.blob_origins = {values: field(origins, values, str) for values in origins}
    learner.record = field({"record": {}} | document, "record", dict)
    return learner


def kind_and_parts(document: Document) -> tuple[str | None, tuple[str, ...]]:
    if "trainer" not in document:
        return None, ()
    described = {"kind": Trainer.kind} | field(document, "trainer", dict)
    names = field({"parts": _earlier_entries(described)} | described, "parts", dict)
    return field(described, "kind", str), tuple(names)


def _kind_of(described: Document, expected: type[_Learner]) -> type[_Learner]:
    name = field(described, "kind", str)
    kind = expected if name == expected.kind else Learner.kinds.get(name)
    if kind is None:
        raise FileFormatError(f"it holds a learner of the unknown kind {name!r}")
    if not issubclass(kind, expected):
        raise FileFormatError(f"it holds a {name}, not a {expected.kind}; use pg.{name}.load")
    return kind


def _earlier_entries(described: Document) -> Document:
    """Before version 3, an entry stood among the settings."""
    return {name: described[name] for name in Part.kinds if name in described}


def _entries_of(described: Document) -> dict[str, dict[str, Any]]:
    entries = field({"parts": _earlier_entries(described)} | described, "parts", dict)
    if unknown := entries.keys() - Part.kinds.keys():
        raise FileFormatError(
            f"it needs the part {min(unknown)!r}; import that part's module first"
        )
    return {name: _decoded(field(entries, name, dict)) for name in entries}


def _encoded(values: Mapping[str, Any]) -> Document:
    return {name: encode_named(f"the {name}", value) for name, value in values.items()}


def _decoded(values: Document) -> dict[str, Any]:
    return {name: Decoder().decode(value) for name, value in values.items()}
