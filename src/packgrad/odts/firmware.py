"""Where firmware would compute something other than the layers do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from packgrad.core import Format
from packgrad.core.checks import Shape
from packgrad.core.formats import FLOAT32
from packgrad.odts.fields import Math
from packgrad.odts.records import FLATTEN, Record
from packgrad.odts.settings import GRADIENT_ARITHMETICS
from packgrad.registry import Layer
from packgrad.registry.rectifiers import ceiling_of

#: The note on a Flatten that has no record, and the one on a layer that came with conflicts.
ADDED, AS_FOUND = "added", "as_found"


def rows(shape: Shape) -> int:
    return math.prod(shape[:-1])


def needs_shape(following: Iterable[Record]) -> Record | None:
    """The first of these records that would notice if its input had been flattened."""
    for record in following:
        if record is FLATTEN:
            break
        if not record.shapeless:
            return record
    return None


def arriving(layers: Sequence[Layer], index: int) -> Format:
    """The format of the input of `layers[index]`."""
    return layers[index - 1].precision.wires if index else FLOAT32


def returning(layers: Sequence[Layer], index: int) -> Format:
    """The format of the gradient of its output."""
    last = index + 1 == len(layers)
    return layers[index].precision.wires if last else layers[index + 1].precision.grad_wires


def conflicts(record: Record, layers: Sequence[Layer], index: int) -> Iterator[str]:
    """What firmware cannot do of the precision of `layers[index]`, between its neighbours."""
    layer, precision = layers[index], layers[index].precision
    passes = [("wires", "arithmetic", arriving(layers, index))]
    if any(earlier.parameters() for earlier in layers[:index]):
        passes.append(("grad_wires", "dx_arithmetic", returning(layers, index)))
    for wire, arithmetic, format in passes if record.hands_on else ():
        required = {wire: str(format)}
        if Math(arithmetic) in record.fields:
            required[arithmetic] = format.kind
        for name, value in required.items():
            if getattr(precision, name) != value:
                yield (
                    f"firmware converts nothing in it, and {format} arrives, but it has "
                    f"{name}={getattr(precision, name)}; set its {name} to {value}, or convert "
                    "with a Quantization layer"
                )
    if record.converts and not (arriving(layers, index).quantized or precision.wires.quantized):
        yield "firmware refuses to convert float32 to float32; remove it, or set its wires"
    for name in GRADIENT_ARITHMETICS if layer.parameters() else ():
        if Math(name) not in record.fields and getattr(precision, name) != precision.dx_arithmetic:
            yield (
                f"ODTS has one arithmetic for its backward pass, but {name} is "
                f"{getattr(precision, name)}; set it to {precision.dx_arithmetic}, as dx_arithmetic"
            )
    for name in ("saved", "inputs"):
        if (value := getattr(precision, name)) is not None:
            yield f"ODTS has no place for {name}={value}; use set_precision({name}=None)"
    if ceiling_of(layer):
        yield "ODTS has no place for the ReLU that its int8 grid stood for; save the float model"
    if "int8" in precision.given.values():
        yield "ODTS has no int8 arithmetic; save the float model instead"
