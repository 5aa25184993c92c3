"""Where a trainer's stored tensors lie on a device, and the blob that carries those that change."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np

from packgrad.core import Tensor
from packgrad.core.errors import FileFormatError, NonFiniteError
from packgrad.core.tensor import location_of
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Stored
from packgrad.support.wording import prefixed
from packgrad.training.state import Snapshot

BLOB_MAGIC = b"PGST"
# Magic, version and fingerprint; samples, steps and pending samples; a CRC-32.
_HEADER, _COUNTERS, _CRC = struct.Struct("<4sI16s"), struct.Struct("<QQQ"), struct.Struct("<I")
_ONE = struct.pack("<f", 1)


class Region:
    """Tensors end to end. Arrays of words come before packed streams, so nothing is padded."""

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


class Layout:
    """`state` holds what the plan writes, and `flash` the rest."""

    def __init__(self, graph: Graph, fingerprints: Mapping[int, bytes]) -> None:
        stored, written = graph.held().values(), graph.written()
        self.folded = graph.folded
        self.state = Region(slot for slot in stored if slot in written)
        self.flash = Region(slot for slot in stored if slot not in written)
        #: How a blob may start, by version. The newest comes first, and is the one that is saved.
        self.headers = {
            version: _HEADER.pack(BLOB_MAGIC, version, fingerprints[version])
            for version in sorted(fingerprints, reverse=True)
        }

    @property
    def blob_bytes(self) -> int:
        return _HEADER.size + _COUNTERS.size + self.state.nbytes + _CRC.size

    def read_blob(self, blob: bytes, name: str, own: Snapshot) -> Snapshot:
        """`own` with the counters and tensors of a blob that firmware with this layout saved."""
        if len(blob) < _HEADER.size or not blob.startswith(BLOB_MAGIC):
            raise FileFormatError(f"{name} is not a blob saved by exported firmware")
        if (version := _HEADER.unpack_from(blob)[1]) not in self.headers:
            raise FileFormatError(
                f"{name} has version {version}, but only 1 to {max(self.headers)} are known"
            )
        if not blob.startswith(self.headers[version]):
            raise FileFormatError(
                f"{name} belongs to another plan; load it into a trainer with the layers, "
                "precisions, frozen weights, standardization, classes, loss, optimizer and seed "
                "that were exported"
            )
        body, crc = blob[: -_CRC.size], blob[-_CRC.size :]
        if len(blob) != self.blob_bytes or crc != _CRC.pack(zlib.crc32(body)):
            raise FileFormatError(
                f"{name} is damaged: it must have {self.blob_bytes:,} bytes and a matching checksum"
            )
        with prefixed(f"{name} holds an impossible tensor", FileFormatError):
            saved = dict(self.state.split(body[_HEADER.size + _COUNTERS.size :]))
        tensors = {**own.tensors, **saved}
        samples, steps, pending = _COUNTERS.unpack_from(blob, _HEADER.size)
        with prefixed(f"{name} holds impossible counters", FileFormatError):
            return replace(own, tensors=tensors, samples=samples, steps=steps, pending=pending)
