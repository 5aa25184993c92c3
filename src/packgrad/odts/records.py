"""The table of records, from which files are both read and written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from packgrad import registry
from packgrad.core.checks import Shape
from packgrad.core.errors import CapabilityError, FileFormatError
from packgrad.odts import sums
from packgrad.odts.fields import Count, Entry, Field, Math, Real, Sizes, Stored, Window, WireFormat
from packgrad.odts.settings import GRADIENT_ARITHMETICS
from packgrad.registry import Layer

Fields = Sequence[Field]


class Record(NamedTuple):
    """How one kind of layer lies in a file."""

    tag: int
    #: In the registry.
    name: str
    fields: Fields
    #: The constructor's arguments that only the weight's shape tells.
    implied: Callable[[Entry], dict[str, Any]] = lambda entry: {}
    #: Firmware passes codes through it unconverted.
    hands_on: bool = False
    #: Firmware must change the format in it.
    converts: bool = False
    #: Firmware takes its input as one run of elements, whatever the shape.
    shapeless: bool = False
    #: Firmware works on the whole sample, where the layer may work on a part of the axes.
    whole_sample: bool = False
    #: Firmware gives its output one axis.
    flattens: bool = False
    #: The axes that firmware requires of its input, where the layer takes others too.
    axes: tuple[str, ...] = ()
    #: Firmware needs its parameters in the format of its arithmetic.
    plain_parameters: bool = False
    #: The lengths of its sums, if firmware computes on codes in it.
    terms: Callable[[Layer, Shape, Shape], sums.Terms] | None = None


def _weight_axes(entry: Entry, rank: int) -> Sequence[int]:
    if len(shape := entry.tensors["weight"].shape) != rank:
        raise FileFormatError(f"its weight must have {rank} axes, but has shape {shape}")
    return shape


def _features(entry: Entry) -> dict[str, int]:
    outputs, inputs = _weight_axes(entry, 2)
    return {"in_features": inputs, "out_features": outputs}


def _channels(first: str, grouped: str) -> Callable[[Entry], dict[str, int]]:
    def implied(entry: Entry) -> dict[str, int]:
        channels, per_group, _ = _weight_axes(entry, 3)
        return {first: channels, grouped: per_group * max(entry.arguments["groups"], 1)}

    return implied


_WIRES: Fields = (WireFormat("wires"), WireFormat("grad_wires"))
_PASSES: Fields = (Math("arithmetic"), Math("dx_arithmetic"), *_WIRES)
_ALL_PASSES: Fields = (
    Math("arithmetic"),
    *map(Math, GRADIENT_ARITHMETICS),
    Math("dx_arithmetic"),
    *_WIRES,
)
_WEIGHT = Stored("weight", "weights", "grads")
_BIAS = Stored("bias", "bias", "bias_grads")
_FILTERS: Fields = (_WEIGHT, Stored("bias", "bias", "bias_grads", optional=True), *_ALL_PASSES)
_NORM: Fields = (Real("eps"), _WEIGHT, _BIAS, *_PASSES)

RECORDS = (
    Record(
        0,
        "Linear",
        (_WEIGHT, _BIAS, *_ALL_PASSES),
        _features,
        axes=("features",),
        terms=sums.linear,
    ),
    Record(1, "ReLU", _PASSES, hands_on=True, shapeless=True),
    Record(
        2,
        "Conv1d",
        (Window(), Count("groups"), *_FILTERS),
        _channels("out_channels", "in_channels"),
        terms=sums.convolution,
    ),
    Record(
        3,
        "ConvTranspose1d",
        (Window(pads=False), Count("groups"), Count("output_padding"), *_FILTERS),
        _channels("in_channels", "out_channels"),
        terms=sums.transposed,
    ),
    Record(4, "MaxPool1d", (Window(), *_PASSES), terms=sums.short),
    Record(5, "AvgPool1d", (Window(dilates=False), *_PASSES), terms=sums.short),
    Record(6, "Softmax", _PASSES, shapeless=True, whole_sample=True),
    Record(7, "Flatten", (), hands_on=True, shapeless=True, whole_sample=True, flattens=True),
    Record(8, "Quantization", _WIRES, converts=True, shapeless=True),
    Record(9, "AdaptiveAvgPool1d", (Count("output_size"), *_PASSES), terms=sums.adaptive_pool),
    Record(10, "Dropout", (Real("p"), *_PASSES), hands_on=True, shapeless=True),
    Record(
        11,
        "LayerNorm",
        (Sizes("normalized_shape"), *_NORM),
        plain_parameters=True,
        terms=sums.short,
    ),
    Record(
        12,
        "GroupNorm",
        (Count("num_groups"), Count("num_channels"), *_NORM),
        axes=("channels", "length"),
        plain_parameters=True,
        terms=sums.short,
    ),
)
BY_TAG = {record.tag: record for record in RECORDS}
BY_NAME = {record.name: record for record in RECORDS}
FLATTEN = BY_NAME["Flatten"]


def record_of(layer: Layer) -> Record:
    """The record of exactly this class: a subclass may compute something else."""
    record = BY_NAME.get(type(layer).__name__)
    if record is None or registry.get(record.name) is not type(layer):
        raise CapabilityError(
            f"ODTS has no such layer, only packgrad's {', '.join(sorted(BY_NAME))}; "
            "replace it, or use model.save"
        )
    return record
