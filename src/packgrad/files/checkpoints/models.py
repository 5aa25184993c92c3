"""A model in a checkpoint. Nothing in a file is trusted."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from packgrad.core import Tensor, checks
from packgrad.core.errors import ArgumentError, FileFormatError
from packgrad.core.formats import FLOAT32
from packgrad.files.checkpoints.container import (
    Arrays,
    Document,
    expect_no_more,
    field,
    take_tensor,
    write,
)
from packgrad.files.checkpoints.facts import describe_data, read_data
from packgrad.files.checkpoints.recipes import Decoder, encode
from packgrad.graph.planning.plan import Plan
from packgrad.model.axes import input_axes
from packgrad.model.fact_store import STANDARDIZATION, TARGET_STANDARDIZATION, THRESHOLD
from packgrad.model.facts import DataFacts
from packgrad.model.graphs import inference_graph, weights_of
from packgrad.model.heads import TAUGHT, head_of, taught_of
from packgrad.model.scaling import Constant, Scaling, checked, fits
from packgrad.model.sequential import Sequential
from packgrad.model.threshold import NO_THRESHOLD
from packgrad.registry import Layer, Precision
from packgrad.registry.layer import describe, named_parameters, walk
from packgrad.support.limits import LIMITS, check_activations, check_limit
from packgrad.support.wording import prefixed


def save_model(model: Sequential, path: str | os.PathLike[str]) -> None:
    write(path, {"model": describe_model(model)}, weights_of(model), read_model)


def describe_model(model: Sequential) -> Document:
    return {
        "input_shape": model.input_shape,
        "layers": [
            encode_named(describe(str(i), layer), layer) for i, layer in enumerate(model.layers)
        ],
        "precisions": {
            path: given for path, layer in walk(model.layers) if (given := layer.precision.given)
        },
        "notes": {
            path: notes for path, layer in walk(model.layers) if (notes := vars(layer).get("notes"))
        },
        "frozen": [key for key, p in named_parameters(model.layers).items() if p.frozen],
        "standardized": bool(model.facts.input_scaling),
        "classes": encode_named("the classes", model.classes),
        **_later_keys(model),
        **_scaling_shapes(model),
        **_stated_axis(model),
        **describe_data(model.facts),
    }


def _scaling_shapes(model: Sequential) -> Document:
    """What version 3 added: the shapes of scalings that do not lie along the first axis."""
    scalings = {
        "scaling_shape": (model.facts.input_scaling, model.standardized_shape),
        "target_scaling_shape": (model.facts.target_scaling, model.output_shape),
    }
    return {
        key: scaling[0].shape
        for key, (scaling, shape) in scalings.items()
        if scaling and scaling[0].shape != shape[:1]
    }


def _stated_axis(model: Sequential) -> Document:
    """Nothing if the channels come first and the layers say so too."""
    axis = model.facts.channel_axis
    is_plain = axis == 0 and input_axes(model.layers, model.input_shape, None)[0] == 0
    return {} if axis is None or is_plain else {"channel_axis": axis}


def _later_keys(model: Sequential) -> Document:
    """What version 2 added to a model's description. A key is there only if it says something."""
    parameters = named_parameters(model.layers).items()
    keys = {
        "lr_factors": {key: p.lr_factor for key, p in parameters if p.lr_factor != 1},
        "targets_standardized": bool(model.facts.target_scaling),
        "has_added_classes": taught_of(model.layers) is not None,
        "has_threshold": model.fact_store.threshold is not None,
    }
    return {key: value for key, value in keys.items() if value}


def encode_named(what: str, value: object) -> Any:
    with prefixed(f"cannot save {what}"):
        try:
            return encode(value)
        except RecursionError:
            raise ArgumentError("it is nested too deeply") from None


def read_model(document: Document, arrays: Arrays) -> Sequential:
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
    model = Sequential(*layers, input_shape=shape)
    model.facts = read_data(document)
    # A version that has these facts beside the model also states an axis that is not plain.
    unstated = None if "data" in described else _axis_of_columns(model.facts, shape)
    model.channel_axis = described.get("channel_axis", unstated)
    if field(described, "standardized", bool):
        sizes = described.get("scaling_shape")
        scaling = _read_scaling(arrays, STANDARDIZATION, sizes, model.standardized_shape)
        model.facts = model.facts.replace(input_scaling=scaling)
    model.classes = decoder.decode(field(described, "classes", object))
    _read_later_keys(model, described, arrays)
    check_limit("bytes in the arena", Plan(inference_graph(model, None, 1)).arena_bytes)
    if "trainer" not in document:
        expect_no_more(arrays)
    return model


def _axis_of_columns(facts: DataFacts, shape: checks.Shape) -> int | None:
    """If a file states no channel axis: the one along which `train` laid a table's columns."""
    names = facts.columns
    if len(names) in shape and 1 < len(names) < math.prod(shape):
        return shape.index(len(names))
    is_square = shape == (shape[0], shape[0])
    return 0 if is_square and not names and facts.column_mapping else None


def _read_scaling(arrays: Arrays, names: Sequence[str], sizes: Any, shape: checks.Shape) -> Scaling:
    """Without `sizes` it lies along the first axis, whether or not that holds the channels."""
    sizes = shape[:1] if sizes is None else checks.checked_shape("a scaling's shape", sizes)
    scaling = tuple(Constant.of(take_tensor(arrays, name, sizes, FLOAT32).data) for name in names)
    if not sizes or not fits(scaling, shape):
        raise FileFormatError(f"tensor {names[0]} of shape {sizes} does not fit samples of {shape}")
    return checked(scaling)


def _read_later_keys(model: Sequential, described: Document, arrays: Arrays) -> None:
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
        model.facts = model.facts.replace(target_scaling=scaling)
    if described.get("has_added_classes") and (head := head_of(model.layers)) is not None:
        rows = model.layers[head].parameters()["weight"].shape[:1]
        model.layers[head].taught_classes = take(TAUGHT, rows)
    if described.get("has_threshold"):
        threshold = float(take(THRESHOLD, (1,)).data[0])
        model.threshold = None if threshold == NO_THRESHOLD else threshold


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
        value = take_tensor(arrays, key, parameter.shape, parameter.format)
        if not value.format.quantized and not np.isfinite(value.data).all():
            raise FileFormatError(f"tensor {key} holds a NaN or an infinity")
        parameter.hold(value, value.format)
        parameter.trainable = key not in frozen_keys
