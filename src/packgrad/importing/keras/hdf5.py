"""Copies what Keras stores out of an HDF5 file. `file` runs this as a program of its own.

The HDF5 library can crash or loop on a damaged file, and no Python code can catch either. The
program reads the file from its standard input, and writes a line of JSON and then float32 values.
It imports nothing of packgrad, so that it starts quickly.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

_UNUSED = ("optimizer", "optimizer_weights", "metrics")


class RefusedError(Exception):
    """The file is sound HDF5, but holds what Keras never writes."""


def unpacked(data: bytes, most_values: int) -> bytes:
    try:
        header, values = _contents(data, most_values)
    except RefusedError as error:
        header, values = {"error": str(error)}, []
    except Exception as error:  # h5py maps the library's errors to a dozen built-in kinds
        header, values = {"error": f"it is damaged or cut short ({error})"}, []
    return b"".join([json.dumps(header).encode(), b"\n", *values])


def _contents(data: bytes, most_values: int) -> tuple[dict[str, Any], list[bytes]]:
    import h5py  # type: ignore[import-untyped]

    shapes, names, values, count = {}, {}, [], 0
    with h5py.File(io.BytesIO(data), "r") as file:
        for path, item in _members(h5py, file, "", {file.id}):
            if isinstance(item, h5py.Group):
                names[path] = list(_weight_names(item.attrs))
            elif isinstance(item, h5py.Dataset):
                _expect_plain_storage(path, item)
                if item.dtype.kind not in "fiu":
                    continue
                if (count := count + item.size) > min(most_values, len(data)):
                    raise RefusedError(f"it has {count:,} values, more than it can or may hold")
                if item.id.get_storage_size() < item.nbytes:
                    raise RefusedError(f"it does not hold the values of {path}")
                shapes[path] = item.shape
                values.append(item[()].astype("<f4").tobytes())
        texts = {key: _text(file.attrs.get(key, "")) for key in ("model_config", "keras_version")}
    return {"shapes": shapes, "weight_names": names, **texts}, values


def _members(h5py: Any, group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    for name in group:
        path = prefix + name.replace("\\", "/")  # Keras 2 on Windows joins names with backslashes
        if path in _UNUSED:
            continue
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise RefusedError(f"{path} is a link, and packgrad follows none")
        item = group[name]
        if item.id in seen:
            raise RefusedError(f"{path} is a link to another part of the file")
        seen.add(item.id)
        yield path, item
        if isinstance(item, h5py.Group):
            yield from _members(h5py, item, f"{path}/", seen)


def _expect_plain_storage(path: str, dataset: Any) -> None:
    if dataset.is_virtual or dataset.external:
        raise RefusedError(f"{path} is stored outside the file, and packgrad follows no link")
    if dataset.id.get_create_plist().get_nfilters():
        raise RefusedError(f"{path} needs an HDF5 filter; save the model again with Keras")


def _weight_names(attributes: Any) -> Iterator[str]:
    """Keras splits a long list among numbered attributes."""
    numbered = (f"weight_names{number}" for number in itertools.count())
    for key in ("weight_names", *itertools.takewhile(attributes.__contains__, numbered)):
        yield from map(_text, attributes.get(key, ()))


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _serve() -> None:
    file_bytes = sys.stdin.buffer.read()
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (2**29 + 8 * len(file_bytes),) * 2)
    sys.stdout.buffer.write(unpacked(file_bytes, int(sys.argv[1])))


if __name__ == "__main__":
    _serve()
