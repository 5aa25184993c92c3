"""The file itself: a JSON document and arrays in safetensors, under one checksum."""

from __future__ import annotations

import hashlib
import json
import math
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from packgrad.core import Format, Tensor
from packgrad.core.checks import Shape
from packgrad.core.errors import FileFormatError, PackgradError
from packgrad.core.formats import KINDS
from packgrad.support.files import checked_path, write_atomically
from packgrad.support.limits import check_json_depth, check_limit

#: The newest, which is the one that is written.
VERSION = 3
# There is one metadata key because safetensors writes several in a random order.
_KEY = "packgrad"
_CHECKSUM, _CHECKSUM_BYTES = "checksum", 32
_LENGTH_BYTES = 8
_LONGEST_REASON = 1000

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


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[Document, Arrays]]:
    """A file's content. Any error while it is being used is blamed on the file."""
    name = checked_path(path)
    with open(name, "rb") as file, refusing(f"cannot load {name}"):
        yield unpack(file)


@contextmanager
def refusing(action: str) -> Iterator[None]:
    """Blames the file for any error, since its values reach layers that can raise anything."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, PackgradError)
        reason = str(error) if known else f"{type(error).__name__}: {error}"
        raise FileFormatError(f"{action}: {reason[:_LONGEST_REASON]}") from error


def expect_no_more(arrays: Arrays) -> None:
    if arrays:
        raise FileFormatError(f"it holds the tensor {min(arrays)!r}, which belongs to nothing")


def write(
    path: str | os.PathLike[str],
    document: Document,
    tensors: Mapping[str, Tensor],
    read: Callable[[Document, Arrays], object],
) -> None:
    name = checked_path(path)
    # Reading it back means that a good file is never replaced by one that would be refused.
    with refusing(f"cannot save {name}, since it would not load"):
        content = pack(document, arrays_of(tensors), read)
    write_atomically(name, content)


def pack(
    document: Document, arrays: Arrays, read: Callable[[Document, Arrays], object] | None = None
) -> bytes:
    """The bytes of a file. `read` is given what `unpack` would find in them."""
    text = json.dumps({"version": VERSION} | document, separators=(",", ":"), allow_nan=False)
    # The library decides where the checksum lies. Bytes that occur nowhere else show the place.
    marker = os.urandom(_CHECKSUM_BYTES)
    content = safetensors.numpy.save(
        arrays | {_CHECKSUM: np.frombuffer(marker, np.uint8)}, {_KEY: text}
    )
    content = content.replace(marker, _checksum(content, marker))
    if read is not None:
        _check_sizes(content[:_LENGTH_BYTES], len(content))
        read(_parse(text), _arrays(content))
    return content


def unpack(file: BinaryIO) -> tuple[Document, Arrays]:
    """The document and the arrays of a file that is whole and of a known version."""
    size = os.fstat(file.fileno()).st_size
    _check_sizes(file.read(_LENGTH_BYTES), size)
    try:
        with safetensors.safe_open(file.name, "numpy") as header:
            if (text := (header.metadata() or {}).get(_KEY)) is None:
                raise FileFormatError(
                    "it has no packgrad metadata; for bare weights, make the model and call "
                    "load_state_dict"
                )
            # The version comes first, since a later one may have another kind of checksum.
            document = _parse(text)
            checksum = header.get_tensor(_CHECKSUM).tobytes()
    except safetensors.SafetensorError as error:
        raise FileFormatError(f"it is truncated, damaged or no safetensors file: {error}") from None
    file.seek(0)
    content = file.read(size)
    if _checksum(content, checksum) != checksum:
        raise FileFormatError("its checksum does not match, so it was altered; use another copy")
    return document, _arrays(content)


def _check_sizes(start: bytes, size: int) -> None:
    check_limit("bytes in the file", size)
    # A header longer than its file means another kind of file, which the library reports.
    if (length := int.from_bytes(start, "little")) < size:
        check_limit("bytes in the header", length)


def _checksum(content: bytes, stored: bytes) -> bytes:
    """The digest of `content` with zeros in the place of `stored`."""
    return hashlib.sha256(content.replace(stored, bytes(_CHECKSUM_BYTES), 1)).digest()


def _arrays(content: bytes) -> Arrays:
    arrays = safetensors.numpy.load(content)
    del arrays[_CHECKSUM]
    return arrays


def _parse(text: str) -> Document:
    try:
        document: Document = json.loads(text)
    except RecursionError:
        raise FileFormatError("its header is nested past the limit on levels of JSON") from None
    except ValueError as error:
        raise FileFormatError(f"its header is damaged: {error}") from None
    check_json_depth(document)
    if not 1 <= (version := field(document, "version", int)) <= VERSION:
        raise FileFormatError(
            f"it has format version {version}, but this packgrad reads versions 1 to {VERSION}"
            + ("; upgrade packgrad" if version > VERSION else "")
        )
    return document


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
    groups = (format.for_shape(shape).groups(size),)
    stored_shape = (format.data_bytes(size),) if format.packed else shape
    data = take(name, KINDS[format.kind].dtype, stored_shape)
    scale = take(f"{name}:scale", "float32", groups) if format.quantized else 1.0
    zero_point = take(f"{name}:zero_point", "int32", groups) if format.has_zero_point else 0
    try:
        return Tensor.from_buffer(data, shape, format, scale, zero_point)
    except ValueError as error:
        raise FileFormatError(f"tensor {name}: {error}") from error
