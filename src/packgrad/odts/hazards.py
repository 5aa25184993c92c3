"""What a file can hold, but firmware stops at or computes wrongly."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from packgrad.core import Format, Tensor
from packgrad.core.checks import Shape
from packgrad.odts.firmware import arriving, returning
from packgrad.odts.records import Record
from packgrad.registry import Layer

#: The widest operand of firmware's integer arithmetic, and the width that it gives a float one.
OPERAND_BITS = 12
MAX_SUM = 2**31 - 1


class _Operand(NamedTuple):
    name: str
    bits: int
    #: The magnitude that a code can have.
    largest: int


def hazards(
    record: Record, layers: Sequence[Layer], shapes: Sequence[Shape], index: int, version: int
) -> Iterator[str]:
    """Those of `layers[index]`, which turns `shapes[index]` into the next shape."""
    layer, shape, output = layers[index], shapes[index], shapes[index + 1]
    if record.axes and len(shape) != len(record.axes):
        yield f"firmware runs it only on [{', '.join(record.axes)}], but its input is {shape}"
    if record.flattens and len(output) > 1:
        yield f"firmware flattens all axes, but its output is {output}; use Flatten()"
    arithmetic = layer.precision.arithmetic
    for name, parameter in layer.parameters().items() if record.plain_parameters else ():
        if (format := parameter.value.format).kind != arithmetic:
            yield f"with arithmetic={arithmetic}, its {name} must be {arithmetic}, not {format}"
    if record.terms is None:
        return
    terms = record.terms(layer, shape, output)
    for field, operands in _passes(layers, index, version).items():
        if getattr(layer.precision, field) != "sym_int32":
            continue
        for operand in operands:
            if operand.bits > OPERAND_BITS:
                yield (
                    f"{field}=sym_int32 takes codes of at most {OPERAND_BITS} bits, but its "
                    f"{operand.name} has {operand.bits}"
                )
        count, largest = terms.get(field, 0), math.prod(operand.largest for operand in operands)
        if count * largest > MAX_SUM:
            yield (
                f"{field}=sym_int32 sums {count:,} terms, which can pass firmware's 32 bits, "
                f"since only {MAX_SUM // largest:,} are sure to fit; use fewer bits, or float32"
            )


def _passes(layers: Sequence[Layer], index: int, version: int) -> dict[str, list[_Operand]]:
    """The operands of each pass that firmware needs, by the field that sets its arithmetic."""

    def trained(layer: Layer) -> list[str]:
        return [name for name, p in layer.parameters().items() if p.trainable or version == 2]

    layer = layers[index]
    x = _operand("input", arriving(layers, index))
    dy = _operand("output's gradient", returning(layers, index))
    weight = [_weight(p.value) for name, p in layer.parameters().items() if name == "weight"]
    passes = {"arithmetic": [x, *weight]}
    if "weight" in trained(layer):
        passes["weight_grad_arithmetic"] = [x, dy]
    if "bias" in trained(layer):
        passes["bias_grad_arithmetic"] = [dy]
    if any(map(trained, layers[:index])):
        passes["dx_arithmetic"] = [dy, *weight]
    return passes


def _operand(name: str, format: Format) -> _Operand:
    bits = format.bits if format.quantized else OPERAND_BITS
    return _Operand(name, bits, 2 ** (bits - 1) - 1)


def _weight(tensor: Tensor) -> _Operand:
    if tensor.format.kind != "asym":
        return _operand("weight", tensor.format)
    # Firmware adds the zero point to each code before it multiplies.
    ends = np.array([0, 2**tensor.format.bits - 1]) + int(tensor.zero_point[0])
    bits = 1 + int(np.maximum(ends, ~ends).max()).bit_length()
    return _Operand("weight, with the zero point added,", bits, int(np.abs(ends).max()))
