"""The blob in which firmware saves its state, as runtime/blob.h writes it."""

from __future__ import annotations

import hashlib
import struct
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from packgrad.core import Tensor
from packgrad.core.errors import FileFormatError
from packgrad.core.guard import GUARD_STATE
from packgrad.export.fingerprints import TRAITS_BYTES, differences, fingerprints, traits
from packgrad.export.regions import Region
from packgrad.learning.learner import Learner
from packgrad.learning.snapshot import Snapshot
from packgrad.support.wording import prefixed

MAGIC, VERSION = b"PGST", 3
# Magic, version and fingerprint; samples, steps and pending samples; a CRC-32.
_HEADER, _COUNTERS, _CRC = struct.Struct("<4sI16s"), struct.Struct("<QQQ"), struct.Struct("<I")
# What version 3 has between the counters and the tensors: the guard's state, and then the label,
# which holds the blob's size, that size's complement, the origin and the traits.
_GUARD, _LABEL = struct.Struct(f"<{len(GUARD_STATE)}f"), struct.Struct(f"<II8s{TRAITS_BYTES}s")
_GUARD_AT = _HEADER.size + _COUNTERS.size
_LABEL_AT = _GUARD_AT + _GUARD.size
_ADVICE = "load it into the trainer that was saved at the export"


class BlobFormat:
    """The blobs of the firmware that a trainer exports, given one that holds one sample at a time.

    A blob's origin is a digest of the exported values that it started from.
    """

    def __init__(self, trainer: Learner, snapshot: Snapshot, state: Region) -> None:
        self._snapshot, self._state = snapshot, state
        known = fingerprints(trainer, snapshot)
        #: How a blob may start, by version. The newest comes first, and is the one that is saved.
        self.headers = {v: _HEADER.pack(MAGIC, v, known[v]) for v in sorted(known, reverse=True)}
        self.nbytes = self._size_in(VERSION)
        self.origin = self.origin_of(snapshot.tensors)
        self.traits = traits(trainer, snapshot)

    def origin_of(self, tensors: Mapping[str, Tensor]) -> bytes:
        """Gradients and momentum do not count: with a new trainer it is still the same model."""
        values = Region(s for s in self._state.slots if s.role == "weights" or s.changes)
        return hashlib.sha256(values.join(tensors)).digest()[:8]

    def read(self, blob: bytes, name: str) -> tuple[Snapshot, bytes | None]:
        """The trainer's state with the blob's in its place, and the blob's origin if it has one."""
        version = self._checked_version(blob, name)
        with prefixed(f"{name} holds an impossible tensor", FileFormatError):
            saved = dict(self._state.split(blob[_tensors_at(version) : -_CRC.size]))
        tensors = {**self._snapshot.tensors, **saved}
        samples, steps, pending = _COUNTERS.unpack_from(blob, _HEADER.size)
        guard = _GUARD.unpack(blob[_GUARD_AT:_LABEL_AT] if version >= 3 else bytes(_GUARD.size))
        with prefixed(f"{name} holds impossible counters", FileFormatError):
            snapshot = replace(
                self._snapshot,
                tensors=tensors,
                samples=samples,
                steps=steps,
                pending=pending,
                guard=dict(zip(GUARD_STATE, guard, strict=True)),
            )
        return snapshot, _LABEL.unpack_from(blob, _LABEL_AT)[2] if version >= 3 else None

    def _size_in(self, version: int) -> int:
        return _tensors_at(version) + self._state.nbytes + _CRC.size

    def _checked_version(self, blob: bytes, name: str) -> int:
        """That of a whole blob of this plan."""
        version = _version_of(blob, name)
        size, is_own = self._size_in(version), blob.startswith(self.headers[version])
        if len(blob) == size:
            is_damaged = not _matches_checksum(blob)
        else:
            is_damaged = is_own or len(blob) < _tensors_at(version)
        if is_damaged:
            raise FileFormatError(
                f"{name} is damaged: it must have {size:,} bytes and a matching checksum"
            )
        if not is_own:
            raise FileFormatError(
                f"{name} belongs to another plan: {self._difference(blob, version)}; {_ADVICE}"
            )
        return version

    def _difference(self, blob: bytes, version: int) -> str:
        if version < 3:
            size = self._size_in(version)
            more = "more" if len(blob) > size else "less"
            hint = "" if len(blob) == size else f"it holds {more} than this trainer changes, but "
            return f"{hint}a blob of version {version} does not record what differs"
        found = differences(_LABEL.unpack_from(blob, _LABEL_AT)[3], self.traits)
        return f"the export and this trainer differ in {' and in '.join(found) or 'their tensors'}"


def summary_of(blob: bytes, name: str) -> dict[str, Any]:
    """What a blob tells without its model. Blobs of one export share fingerprint and origin."""
    version = _version_of(blob, name)
    has_front = len(blob) >= _tensors_at(version)
    found: dict[str, Any] = {"version": version, "bytes": len(blob)}
    found["whole"] = has_front and _matches_checksum(blob)
    found["fingerprint"] = _HEADER.unpack_from(blob)[2].hex()
    if has_front and version >= 3:
        size, _, origin, _ = _LABEL.unpack_from(blob, _LABEL_AT)
        found |= {"origin": origin.hex(), "saved_bytes": size}
        found["whole"] &= size == len(blob)
    if has_front:
        counters = _COUNTERS.unpack_from(blob, _HEADER.size)
        found |= zip(("samples", "steps", "pending"), counters, strict=True)
    return found


def _version_of(blob: bytes, name: str) -> int:
    if len(blob) < _HEADER.size or not blob.startswith(MAGIC):
        raise FileFormatError(f"{name} is not a blob saved by exported firmware")
    version: int = _HEADER.unpack_from(blob)[1]
    if not 1 <= version <= VERSION:
        raise FileFormatError(f"{name} has version {version}, but only 1 to {VERSION} are known")
    return version


def _matches_checksum(blob: bytes) -> bool:
    return blob[-_CRC.size :] == _CRC.pack(zlib.crc32(blob[: -_CRC.size]))


def _tensors_at(version: int) -> int:
    return _LABEL_AT + _LABEL.size if version >= 3 else _GUARD_AT
