"""Where a trainer's stored tensors lie on a device."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

import numpy as np

from packgrad.core import Tensor
from packgrad.core.errors import NonFiniteError
from packgrad.core.tensor import location_of
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Stored

_ONE = struct.pack("<f", 1)


class Region:
    """Tensors end to end. Arrays of words come before packed codes, so nothing is padded."""

    def __init__(self, slots: Iterable[Stored]) -> None:
        self.slots = sorted(slots, key=lambda slot: slot.name)
        parts = [
            (slot.format.packed and index == 0, slot.name, index, nbytes)
            for slot in self.slots
            for index, nbytes in enumerate(_part_sizes(slot))
            if nbytes
        ]
        #: The bytes of each tensor's data (0), scales (1) and zero points (2).
        self.spans: dict[tuple[str, int], slice] = {}
        self.nbytes = 0
        for _, name, index, nbytes in sorted(parts, key=lambda part: part[0]):
            self.spans[name, index] = slice(self.nbytes, self.nbytes + nbytes)
            self.nbytes += nbytes

    def join(self, tensors: Mapping[str, Tensor]) -> bytes:
        return b"".join(location_of(tensors[name])[:3][i].tobytes() for name, i in self.spans)

    def stretches(self, content: bytes) -> tuple[list[tuple[int, str]], bytes]:
        """`content` as `pg_stretch`es, and the bytes of those that are copied."""

        def kind(part: bytes) -> str:
            if part == bytes(len(part)):
                return "PG_ZEROS"
            return "PG_ONES" if part == _ONE * (len(part) // 4) else "PG_COPIED"

        parts = (content[span] for span in self.spans.values())
        runs = [(name, b"".join(run)) for name, run in groupby(parts, kind)]
        copied = b"".join(run for name, run in runs if name == "PG_COPIED")
        return [(len(run), name) for name, run in runs], copied

    def split(self, content: bytes) -> Iterator[tuple[str, Tensor]]:
        for slot in self.slots:
            spans = (self.spans.get((slot.name, part), slice(0)) for part in range(3))
            data, scales, zeros = (content[span] for span in spans)
            scale = np.frombuffer(scales or _ONE, "<f4")
            zero_point = np.frombuffer(zeros or bytes(4), "<i4")
            tensor = Tensor.from_buffer(data, slot.shape, slot.format, scale, zero_point)
            if not np.isfinite(tensor.numpy()).all():
                raise NonFiniteError(f"{slot.name} is not finite")
            yield slot.name, tensor


def _part_sizes(slot: Stored) -> tuple[int, int, int]:
    grid_bytes = 4 * slot.format.groups(slot.size)
    return slot.format.data_bytes(slot.size), grid_bytes, grid_bytes * slot.format.has_zero_point


class Regions:
    """`state` holds what the plan writes, and `flash` the rest."""

    def __init__(self, graph: Graph) -> None:
        stored, written = graph.held().values(), graph.written()
        self.folded = graph.folded
        self.state = Region(slot for slot in stored if slot in written)
        self.flash = Region(slot for slot in stored if slot not in written)
