"""Keras's two containers, .h5 and .keras: the model's description, and where its weights lie."""

from __future__ import annotations

import io
import json
import math
import os
import re
import subprocess
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import FileFormatError
from packgrad.importing.keras import hdf5
from packgrad.importing.keras.entries import Entry, name_of
from packgrad.importing.keras.nested_weights import shares_of
from packgrad.support.limits import LIMITS, check_json_depth, check_limit
from packgrad.support.wording import shown

HDF5_MAGIC, ZIP_MAGIC = b"\x89HDF\r\n\x1a\n", b"PK\3\4"
#: How long the HDF5 library may take, besides a second for each 8 MiB.
_SECONDS = 20
#: A member of a zip file may unpack to 16 MiB, or to this many times the file's size.
_EXPANSION = 100

Array = NDArray[np.float32]


class Weights(Protocol):
    """The weights of one layer or model."""

    def arrays(self) -> list[Array]:
        """A layer's, in the order in which Keras makes them."""

    def of_each(self, layers: Sequence[Entry]) -> Iterator[Weights]:
        """A model's, for each of its layers."""


class File(NamedTuple):
    model: Entry
    weights: Weights
    #: Keras's major version.
    version: int


def read(path: str | os.PathLike[str]) -> File:
    with open(path, "rb") as file:
        check_limit("bytes in the file", size := os.fstat(file.fileno()).st_size)
        data = file.read(size)
    if data.startswith(HDF5_MAGIC):
        header, arrays = _hdf5_contents(data)
        if not header["model_config"]:
            raise FileFormatError("it describes no model; use model.save, not model.save_weights")
        description, version = header["model_config"], header["keras_version"]
        weights: Weights = _Listed(arrays, header["weight_names"])
    elif data.startswith(ZIP_MAGIC):
        description = _member(data, "config.json", "bytes in the header")
        version = _parsed(_member(data, "metadata.json", "bytes in the header"))["keras_version"]
        _, arrays = _hdf5_contents(_member(data, "model.weights.h5", "bytes in the file"))
        weights = _Numbered(arrays)
    else:
        raise FileFormatError("it is neither an .h5 file nor a .keras file")
    if version[:2] not in ("2.", "3."):
        raise FileFormatError(f"it is not from Keras 2 or 3, but has the version {version!r}")
    return File(_parsed(description), weights, int(version[0]))


def _member(data: bytes, name: str, limit: str) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if name not in archive.namelist():
                raise FileFormatError(f"it is a zip file without the {name} of a .keras file")
            member = archive.getinfo(name)
            check_limit(limit, member.file_size)
            # Only with these methods does zipfile stop unpacking at the size that is asked for.
            bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not bounded or member.file_size > max(2**24, _EXPANSION * len(data)):
                raise FileFormatError(f"its {name} is compressed as Keras never does")
            with archive.open(member) as handle:
                return handle.read(member.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise FileFormatError(f"it is damaged or cut short ({error})") from None


def _parsed(text: str | bytes) -> Any:
    check_limit("bytes in the header", len(text))
    try:
        document = json.loads(text, object_hook=_unwrapped)
    except json.JSONDecodeError as error:
        raise FileFormatError(f"its description is damaged ({error})") from None
    check_json_depth(document)
    return document


def _unwrapped(entry: Entry) -> Any:
    """Tuples and arrays become lists."""
    if entry.get("class_name") not in ("__tuple__", "__numpy__", "__tensor__", "TensorShape"):
        return entry
    return entry["items"] if "items" in entry else entry["config"]["value"]


def _hdf5_contents(data: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    line, _, values = _unpacked_apart(data, LIMITS["values in constants"]).partition(b"\n")
    header, arrays, start = json.loads(line), {}, 0
    if "error" in header:
        raise FileFormatError(header["error"])
    for path, shape in header["shapes"].items():
        arrays[path] = np.frombuffer(values, "<f4", math.prod(shape), start).reshape(shape)
        start += arrays[path].nbytes
    return header, arrays


def _unpacked_apart(data: bytes, most_values: int) -> bytes:
    """`hdf5.unpacked`, in another process."""
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path))),
        "PYTHONSAFEPATH": "1",
        "HDF5_PLUGIN_PRELOAD": "::",  # loads no plugin
        "OPENBLAS_NUM_THREADS": "1",
    }
    try:
        return subprocess.run(
            [sys.executable, hdf5.__file__, str(most_values)],
            input=data,
            env=os.environ | settings,
            timeout=_SECONDS + len(data) / 2**23,
            capture_output=True,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        raise FileFormatError("it is damaged: the HDF5 library never finished reading it") from None
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FileFormatError(
            f"the HDF5 library failed on it ({cause or f'status {error.returncode}'})"
        ) from None


@dataclass
class _Listed:
    """In an .h5 file, each outermost layer has a group that lists all the weights within it."""

    stored: dict[str, Array]
    lists: dict[str, list[str]]
    group: str = ""
    #: Those of each layer in the group, by the `id` of its entry.
    shares: Mapping[int, list[str]] | None = None
    names: Sequence[str] = ()

    def arrays(self) -> list[Array]:
        paths = [f"{self.group}/{name}" for name in self.names]
        if absent := [path for path in paths if path not in self.stored]:
            raise FileFormatError(f"it has no integers or IEEE floats for {shown(absent[0])}")
        return [self.stored[path] for path in paths]

    def of_each(self, layers: Sequence[Entry]) -> Iterator[Weights]:
        for layer in layers:
            group, shares = self.group, self.shares
            if shares is None:
                group = f"model_weights/{name_of(layer)}"
                shares = shares_of(layer, self.lists.get(group, []))
            yield _Listed(self.stored, self.lists, group, shares, shares.get(id(layer), ()))


@dataclass
class _Numbered:
    """In a .keras file, a layer's group is named after its class, and numbered within its model."""

    stored: dict[str, Array]
    prefix: str = ""

    def arrays(self) -> list[Array]:
        arrays = []
        for part in ("", "cell/", "forward_layer/cell/", "backward_layer/cell/"):
            number = 0
            while (path := f"{self.prefix}{part}vars/{number}") in self.stored:
                arrays.append(self.stored[path])
                number += 1
        return arrays

    def of_each(self, layers: Sequence[Entry]) -> Iterator[Weights]:
        folder = f"{self.prefix}layers/"
        if not any(path.startswith(folder) for path in self.stored):
            folder = f"{self.prefix}_layer_checkpoint_dependencies/"  # before Keras 2.15
        counts = Counter[str]()
        for layer in layers:
            name = re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer["class_name"])
            suffix = f"_{counts[name]}" if counts[name] else ""
            counts[name] += 1
            yield _Numbered(self.stored, f"{folder}{name.lower()}{suffix}/")
