"""Samples and labels in NumPy's files. Pickles are never loaded."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.core.errors import FileFormatError
from packgrad.data.datasets.classes import name_of
from packgrad.data.datasets.folders import parts_of
from packgrad.files.checkpoints.container import refusing
from packgrad.support.wording import listing, loss_option, option

_NPY, _NPZ = b"\x93NUMPY", b"PK\x03\x04"


class Arrays(NamedTuple):
    x: NDArray[Any]
    y: NDArray[Any] | None = None
    classes: list[Any] | None = None
    #: Of an .npz file: the name of `x`.
    key: str | None = None


def holds_arrays(path: str) -> bool:
    if Path(path).suffix.lower() in (".npy", ".npz"):
        return True
    if not Path(path).is_file():  # a look into a pipe would use up its first bytes
        return False
    with open(path, "rb") as file:
        return file.read(len(_NPY)) == _NPY


def has_part(path: str, parts: Sequence[str]) -> bool:
    """Whether an .npz file or a folder has one of these parts."""
    if Path(path).is_dir():
        return not parts_of(path).keys().isdisjoint(parts)
    if not (holds_arrays(path) and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(f"x_{part}.npy" in map(str.lower, archive.namelist()) for part in parts)


def read_arrays(path: str, parts: Sequence[str] = ("",)) -> Arrays:
    """An .npy file's array, or the first of the `parts` that an .npz file has.

    The part "train" is `x_train` and `y_train`; the part "" is `x` and `y`.
    """
    with open(path, "rb") as file, refusing(path):
        if not file.read(len(_NPY)).startswith((_NPY, _NPZ)):
            raise FileFormatError("it is neither an .npy nor an .npz file")
        file.seek(0)
        content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return Arrays(content)
        keys = {key.lower(): key for key in content.files}
        endings = [f"_{part.lower()}" if part else "" for part in parts]
        for ending in endings:
            if (key := keys.get(f"x{ending}")) is not None:
                y, classes = (
                    _member(content, keys[name]) if name in keys else None
                    for name in (f"y{ending}", "classes")
                )
                names = None if classes is None else as_labels(classes.ravel()).tolist()
                return Arrays(_member(content, key), y, names, key)
        raise FileFormatError(
            f"expected an array named {' or '.join(f'x{ending}' for ending in endings)}, but it "
            f"has {listing(content.files)}; {option('split')} NAME takes x_NAME and y_NAME"
        )


def _member(archive: Mapping[str, object], key: str) -> NDArray[Any]:
    if not isinstance(member := archive[key], np.ndarray):
        raise FileFormatError(f"its member {key!r} is no array; write the file with numpy.savez")
    return member


def as_labels(y: NDArray[Any]) -> NDArray[np.object_]:
    """Python's own text and numbers."""
    if y.dtype.kind == "S":
        y = np.char.decode(y, "utf-8", "backslashreplace")
    if y.dtype.kind == "U":  # an accent may be stored in two ways
        distinct, codes = np.unique(y, return_inverse=True)
        return np.array(list(map(name_of, distinct)), object)[codes].reshape(y.shape)
    return (y.astype(int) if y.dtype.kind == "b" else y).astype(object)


def class_labels(path: str, y: NDArray[Any], names: list[Any] | None) -> NDArray[np.object_]:
    """One label for each sample, from labels or one-hot rows. Integers index `names`, if given."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.ndim != 1:
        raise FileFormatError(
            f"{path}: expected labels or one-hot rows, but y has shape {y.shape}; to fit numbers, "
            f"pass {loss_option('mse')}"
        )
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise FileFormatError(f"{path}: sample {np.isfinite(y).argmin()} has no finite label")
    if names and y.dtype.kind in "iuf" and np.isin(y, range(len(names))).all():
        return np.array([names[int(index)] for index in y], object)
    return as_labels(y)
