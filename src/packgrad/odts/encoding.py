"""The bytes of numbers, formats and tensors, and the limits on them."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from packgrad.core import Format, Tensor
from packgrad.core.checks import MAX_AXES, Shape, checked_shape, one_of
from packgrad.core.errors import CapabilityError, FileFormatError, NonFiniteError

MAGIC = b"ODTS"
VERSIONS = (2, 3)

MAX_FILE_BYTES = 2**28
MAX_LAYERS = 1024
#: Of one layer's output. A few bytes of geometry could otherwise ask for gigabytes.
MAX_ACTIVATIONS = 2**24
#: Of a window's size, stride, dilation and padding, and of every other count outside a tensor.
MAX_EXTENT = 2**16

# Each is in the order of the file's codes.
ROUNDINGS = ("half_away", "stochastic")
ARITHMETICS = ("float32", "sym_int32")
_KINDS = ("INT32", "float32", "sym_int32", "sym", "asym", "BOOL")

#: What follows the code of each kind that packgrad has.
_QUANT_FIELDS = {
    "float32": (),
    "sym_int32": ("scale", "rounding", "bits"),
    "sym": ("scale", "bits", "rounding"),
    "asym": ("scale", "bits", "rounding", "zero_point"),
}
_LAYOUTS = {"scale": "f", "bits": "B", "rounding": "B", "zero_point": "i"}


class Quant(NamedTuple):
    """How a tensor or a wire is stored."""

    format: Format
    rounding: str
    scale: float = 1.0
    zero_point: int = 0


def within(what: str, count: int, limit: int) -> int:
    if count > limit:
        raise CapabilityError(f"{what} is {count:,}, but the limit is {limit:,}")
    return count


def _named(what: str, code: int, names: Sequence[str]) -> str:
    if code >= len(names):
        raise FileFormatError(f"{what} must be from 0 to {len(names) - 1}, but is {code}")
    return names[code]


def check_finite(name: str, tensor: Tensor) -> None:
    if not np.isfinite(tensor.numpy()).all():
        raise NonFiniteError(f"its {name} must be finite, but holds a NaN or an infinity")


class Reader:
    """A position in a file's content. It hands out only bytes that are there."""

    def __init__(self, content: bytes) -> None:
        self._content, self.position, self.version = memoryview(content), 0, 0

    @property
    def remaining(self) -> int:
        return len(self._content) - self.position

    def take(self, count: int) -> memoryview:
        if count > self.remaining:
            raise FileFormatError(
                f"expected {count:,} bytes at byte {self.position:,}, but only "
                f"{self.remaining:,} are left; the file is cut short or damaged"
            )
        self.position += count
        return self._content[self.position - count : self.position]

    def number(self, layout: str = "I") -> Any:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))[0]

    def choice(self, what: str, names: Sequence[str]) -> str:
        return _named(what, self.number("B"), names)

    def shape(self) -> Shape:
        rank = within("a rank", self.number(), MAX_AXES)
        return checked_shape("a shape", [self.number() for _ in range(rank)])

    def quant(self) -> Quant:
        kind = self.choice("a format's type", _KINDS)
        if kind not in _QUANT_FIELDS:
            raise CapabilityError(f"packgrad has no {kind} format, only {', '.join(_QUANT_FIELDS)}")
        fields = {name: self.number(_LAYOUTS[name]) for name in _QUANT_FIELDS[kind]}
        format = Format(f"{kind}:{fields.pop('bits')}" if fields else kind)
        return Quant(format, _named("a rounding", fields.pop("rounding", 0), ROUNDINGS), **fields)

    def tensor(self) -> StoredTensor:
        dims = self.shape()
        order = [self.number() for _ in dims]
        if sorted(order) != list(range(len(dims))):
            raise FileFormatError(f"an axis order must name each axis once, but is {order}")
        quant = self.quant()
        if not math.isfinite(quant.scale):
            raise NonFiniteError(f"a scale must be finite, but is {quant.scale}")
        return StoredTensor(dims, order, quant, self.take(quant.format.data_bytes(math.prod(dims))))


class StoredTensor(NamedTuple):
    """A tensor as it lies in a file, where stored axis p is logical axis `order[p]`."""

    dims: Shape
    order: list[int]
    quant: Quant
    data: memoryview

    @property
    def shape(self) -> Shape:
        return tuple(self.dims[axis] for axis in np.argsort(self.order))

    def tensor(self) -> Tensor:
        """A row-major copy with the same codes."""
        format, _, scale, zero_point = self.quant
        data = np.frombuffer(self.data, np.uint8)
        if self.order != sorted(self.order):
            count = math.prod(self.dims) * format.stored_bits
            bits = np.unpackbits(data, count=count, bitorder="little").reshape(*self.dims, -1)
            data = np.packbits(bits.transpose(*np.argsort(self.order), -1), bitorder="little")
        return Tensor.from_buffer(data, self.shape, format, scale, zero_point)


class Writer:
    """A file's content so far."""

    def __init__(self, version: int) -> None:
        self.content, self.version = bytearray(), version

    def number(self, value: float, layout: str = "I") -> None:
        self.content += struct.pack(f"<{layout}", value)

    def choice(self, what: str, name: str, names: Sequence[str]) -> None:
        self.number(names.index(one_of(what, name, names)), "B")

    def shape(self, shape: Shape) -> None:
        for number in (len(shape), *shape):
            self.number(number)

    def quant(self, field: str, quant: Quant) -> None:
        format = quant.format
        if format.grid:
            raise CapabilityError(f"{field}={format} has a fixed grid, which the file cannot hold")
        if format.group or format.per_row:
            raise CapabilityError(
                f"{field}={format} has a scale for each group, but the file holds one for each "
                f"tensor; use set_precision({field}='{format.kind}:{format.bits}')"
            )
        self.choice("format", format.kind, _KINDS)
        rounding = ROUNDINGS.index(one_of("rounding", quant.rounding, ROUNDINGS))
        fields = quant._asdict() | {"bits": format.bits, "rounding": rounding}
        for name in _QUANT_FIELDS[format.kind]:
            self.number(fields[name], _LAYOUTS[name])

    def tensor(self, field: str, tensor: Tensor, rounding: str) -> None:
        self.shape(tensor.shape)
        for axis in range(len(tensor.shape)):
            self.number(axis)
        grid = float(tensor.scale[0]), int(tensor.zero_point[0])
        self.quant(field, Quant(tensor.format, rounding, *grid))
        self.content += tensor.data.tobytes()
