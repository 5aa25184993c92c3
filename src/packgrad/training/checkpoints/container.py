"""The file itself: a JSON document and arrays in safetensors, under one checksum."""

from __future__ import annotations

import hashlib
import json
import math
import os
import reprlib
from collections.abc import Mapping
from typing import Any, BinaryIO, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from packgrad.core import Format, Tensor
from packgrad.core.checks import Shape
from packgrad.core.errors import FileFormatError
from packgrad.core.formats import KINDS
from packgrad.training.checkpoints.limits import check_json_depth, check_limit

VERSION = 1
# There is one metadata key because safetensors writes several in a random order.
_KEY = "packgrad"
_CHECKSUM, _CHECKSUM_BYTES = "checksum", 32
_LENGTH_BYTES = 8

Document = dict[str, Any]
Arrays = dict[str, NDArray[Any]]
_Field = TypeVar("_Field")


def field(document: object, name: str, kind: type[_Field]) -> _Field:
    """An entry of a JSON object, which must be of this type."""
    if not isinstance(document, dict) or name not in document:
        raise FileFormatError(f"expected an object with {name!r}, but got {reprlib.repr(document)}")
    value = document[name]
    if not isinstance(value, kind):
        raise FileFormatError(f"{name!r} must be a {kind.__name__}, but is {reprlib.repr(value)}")
    return value


def pack(document: Document, arrays: Arrays) -> bytes:
    """The bytes of a file."""
    text = json.dumps({"version": VERSION} | document, separators=(",", ":"), allow_nan=False)
    blank = {_CHECKSUM: np.zeros(_CHECKSUM_BYTES, np.uint8)}
    content = bytearray(safetensors.numpy.save(arrays | blank, {_KEY: text}))
    start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    place = _place_of_checksum(json.loads(content[_LENGTH_BYTES:start]), start)
    content[place] = hashlib.sha256(content).digest()
    return bytes(content)


def unpack(file: BinaryIO) -> tuple[Document, Arrays]:
    """The document and the arrays of a file that is whole and of a known version."""
    size = file.seek(0, os.SEEK_END)
    check_limit("bytes in the file", size)
    file.seek(0)
    header = _read_header(file, size)
    start = file.tell()
    metadata = header.get("__metadata__")
    if not isinstance(metadata, dict) or _KEY not in metadata:
        raise FileFormatError(
            "it has no packgrad metadata; for bare weights, make the model and call load_state_dict"
        )
    document = _parse(field(metadata, _KEY, str))
    # The version comes first, since a later one may have another kind of checksum.
    if (version := field(document, "version", int)) != VERSION:
        raise FileFormatError(
            f"it has format version {version}, but this packgrad reads version {VERSION}"
            + ("; upgrade packgrad" if version > VERSION else "")
        )
    file.seek(0)
    content = file.read(size)
    _verify(memoryview(content), _place_of_checksum(header, start))
    arrays = safetensors.numpy.load(content)
    del arrays[_CHECKSUM]
    return document, arrays


def _read_header(file: BinaryIO, size: int) -> Document:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if _LENGTH_BYTES + length > size:
        raise FileFormatError(
            f"its header would end at byte {_LENGTH_BYTES + length:,} of {size:,}, so it is "
            "truncated or not a safetensors file"
        )
    check_limit("bytes in the header", length)
    return _parse(file.read(length))


def _parse(text: str | bytes) -> Document:
    try:
        document = json.loads(text)
    except RecursionError:
        raise FileFormatError("its header is nested past the limit on levels of JSON") from None
    except ValueError as error:
        raise FileFormatError(f"its header is damaged: {error}") from None
    if not isinstance(document, dict):
        raise FileFormatError("its header is not a JSON object")
    check_json_depth(document)
    return document


def _place_of_checksum(header: Document, start: int) -> slice:
    offset = start + field(field(header, _CHECKSUM, dict), "data_offsets", list)[0]
    return slice(offset, offset + _CHECKSUM_BYTES)


def _verify(content: memoryview, place: slice) -> None:
    digest = hashlib.sha256(content[: place.start])
    digest.update(bytes(_CHECKSUM_BYTES))
    digest.update(content[place.stop :])
    if digest.digest() != content[place]:
        raise FileFormatError(
            "its checksum does not match, so it was truncated or altered; use another copy"
        )


def arrays_of(tensors: Mapping[str, Tensor]) -> Arrays:
    """The stored bytes of each tensor, with its scales and zero points if it has any."""
    arrays: Arrays = {}
    for name, tensor in tensors.items():
        arrays[name] = tensor.data
        if tensor.format.quantized:
            arrays[f"{name}:scale"] = tensor.scale
        if tensor.format.has_zero_point:
            arrays[f"{name}:zero_point"] = tensor.zero_point
    return arrays


def take_tensor(arrays: Arrays, name: str, shape: Shape, format: Format) -> Tensor:
    """Takes a tensor out of `arrays`. It is allocated only if they hold all of its bytes."""

    def take(key: str, dtype: str, expected: Shape) -> NDArray[Any]:
        array = arrays.pop(key, None)
        if array is None or array.dtype != dtype or array.shape != expected:
            got = "missing" if array is None else f"{array.dtype} of shape {array.shape}"
            raise FileFormatError(f"tensor {key} must be {dtype} of shape {expected}, but is {got}")
        return array

    size = math.prod(shape)
    groups = (format.groups(size),)
    stored_shape = (format.data_bytes(size),) if format.packed else shape
    data = take(name, KINDS[format.kind].dtype, stored_shape)
    scale = take(f"{name}:scale", "float32", groups) if format.quantized else 1.0
    zero_point = take(f"{name}:zero_point", "int32", groups) if format.has_zero_point else 0
    try:
        return Tensor.from_buffer(data, shape, format, scale, zero_point)
    except ValueError as error:
        raise FileFormatError(f"tensor {name}: {error}") from error
