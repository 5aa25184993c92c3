"""From a model or a trainer to a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from packgrad.core import Tensor
from packgrad.core.errors import ArgumentError
from packgrad.files.checkpoints import loading
from packgrad.files.checkpoints.container import Arrays, Document, arrays_of, pack
from packgrad.files.checkpoints.recipes import encode
from packgrad.learning.replay.store import EXAMPLES
from packgrad.model.axes import input_axes
from packgrad.model.graphs import target_scaling, weights_of
from packgrad.model.heads import taught_of
from packgrad.registry.layer import describe, named_parameters, walk
from packgrad.schedules import Warmup
from packgrad.support.files import checked_path, write_atomically
from packgrad.support.wording import prefixed
from packgrad.training.fitting import UsualBatch


def save_model(
    model: loading.Model, path: str | os.PathLike[str], make_model: Callable[..., loading.Model]
) -> None:
    read = partial(loading.read_model, make_model=make_model)
    _write(
        path, {"version": _version_for(model), "model": _describe(model)}, weights_of(model), read
    )


def save_trainer(
    trainer: loading.Training,
    path: str | os.PathLike[str],
    make_model: Callable[..., loading.Model],
    make_trainer: Callable[..., loading.Training],
    extra: Document | None = None,
) -> None:
    """`extra` holds further keys of the metadata, which loading passes over."""
    snapshot = trainer.snapshot()
    described = {
        "optimizer": _encode("the optimizer", trainer.optimizer),
        **{name: getattr(trainer, name) for name in loading.OPTIONS},
        **{name: getattr(snapshot, name) for name in loading.COUNTERS},
        "first_steps": snapshot.first_steps,
    }
    document: Document = {"model": _describe(trainer.model), "trainer": described, **(extra or {})}
    document["version"] = _version_for(trainer.model, str(trainer.optimizer.state))
    later = {name: value for name in loading.LATER_OPTIONS if (value := getattr(trainer, name))}
    if trainer.replay is not None and snapshot.source is not None:
        front, classes = snapshot.source
        later["replay"] = {
            "per_class": trainer.replay.per_class,
            "format": str(trainer.replay.format),
            "shape": snapshot.tensors[EXAMPLES].shape,
            "front": front,
            "classes": _encode("the classes", classes),
        }
    described |= later
    if trainer.micro_batch == 1 and not isinstance(trainer.micro_batch, UsualBatch):
        described["single_samples"] = True
    if any(snapshot.guard.values()):
        described["guard"] = snapshot.guard
    if trainer._origins:
        described["origins"] = trainer._origins
    if (
        later
        or trainer.loss not in ("cross_entropy", "mse")
        or isinstance(trainer.optimizer.lr, Warmup)
    ):
        document["version"] = max(document["version"], 2)
    read = partial(loading.read_trainer, make_model=make_model, make_trainer=make_trainer)
    _write(path, document, snapshot.tensors, read)


def _version_for(model: loading.Model, *formats: str) -> int:
    """Version 2 added the field `inputs`, int8 arithmetic, fixed grids and scales for rows."""
    precisions = [layer.precision for _, layer in walk(model.layers)]
    values = [*formats, *(value for precision in precisions for value in precision.given.values())]
    is_new = any(value == "int8" or "@" in value or value.endswith("/row") for value in values)
    is_new = is_new or any(precision.inputs for precision in precisions)
    if _scaling_shapes(model):
        return 3
    return 2 if is_new or _later_keys(model) else 1


def _scaling_shapes(model: loading.Model) -> Document:
    """What version 3 added: the shapes of scalings that do not lie along the first axis."""
    scalings = {
        "scaling_shape": (model._scaling, model.standardized_shape),
        "target_scaling_shape": (target_scaling(model), model.output_shape),
    }
    return {
        key: scaling[0].shape
        for key, (scaling, shape) in scalings.items()
        if scaling and scaling[0].shape != shape[:1]
    }


def _stated_axis(model: loading.Model) -> Document:
    """Nothing if the channels come first and the layers say so too."""
    axis = model._channel_axis
    is_plain = axis == 0 and input_axes(model.layers, model.input_shape, None)[0] == 0
    return {} if axis is None or is_plain else {"channel_axis": axis}


def _later_keys(model: loading.Model) -> Document:
    """What version 2 added to a model's description. A key is there only if it says something."""
    parameters = named_parameters(model.layers).items()
    keys = {
        "lr_factors": {key: p.lr_factor for key, p in parameters if p.lr_factor != 1},
        "targets_standardized": bool(target_scaling(model)),
        "has_added_classes": taught_of(model.layers) is not None,
        "has_threshold": model._threshold is not None,
    }
    return {key: value for key, value in keys.items() if value}


def _describe(model: loading.Model) -> Document:
    return {
        "input_shape": model.input_shape,
        "layers": [_encode(describe(str(i), layer), layer) for i, layer in enumerate(model.layers)],
        "precisions": {
            path: given for path, layer in walk(model.layers) if (given := layer.precision.given)
        },
        "notes": {
            path: notes for path, layer in walk(model.layers) if (notes := vars(layer).get("notes"))
        },
        "frozen": [key for key, p in named_parameters(model.layers).items() if p.frozen],
        "standardized": bool(model._scaling),
        "classes": _encode("the classes", model.classes),
        **_later_keys(model),
        **_scaling_shapes(model),
        **_stated_axis(model),
    }


def _encode(what: str, value: object) -> Any:
    with prefixed(f"cannot save {what}"):
        try:
            return encode(value)
        except RecursionError:
            raise ArgumentError("it is nested too deeply") from None


def _write(
    path: str | os.PathLike[str],
    document: Document,
    tensors: Mapping[str, Tensor],
    read: Callable[[Document, Arrays], object],
) -> None:
    name = checked_path(path)
    # Reading it back means that a good file is never replaced by one that would be refused.
    with loading.refusing(f"cannot save {name}, since it would not load"):
        content = pack(document, arrays_of(tensors), read)
    write_atomically(name, content)
