"""Finding the recordings among files, folders and patterns."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.notes import Notes
from packgrad.support.wording import listing, option

#: The parts of a data set, in the order in which each job looks for them. "" is the whole.
TRAINING_PARTS = ("train", "training", "")
VALIDATION_PARTS = ("val", "valid", "validation")
TEST_PARTS = ("test", "testing", "", *VALIDATION_PARTS, "train", "training")

_SOUND = (".wav", ".flac")
_OTHER_DATA = (".csv", ".tsv", ".txt", ".dat", ".log", ".json", ".ts", ".npy", ".npz", ".lessons")
_SUFFIXES = _SOUND + _OTHER_DATA
_DOCUMENT = re.compile(
    r"((readme|licen[cs]es?)([-_][a-z]+)?|copying|notice|changelog)(\.txt)?|.*\.(md|rst|pdf)"
    r"|(testing|validation)_list\.txt",
    re.IGNORECASE,
)
_NO_SAMPLES = {"_background_noise_", "__MACOSX", "__pycache__"}


def parts_of(folder: str) -> dict[str, str]:
    """The folders such as train and test, by name. A lone `train` may be a class of vehicles."""
    inner = {entry.name.lower(): entry.path for entry in os.scandir(folder) if entry.is_dir()}
    return inner if len(inner.keys() & TEST_PARTS) > 1 else {}


def _archive_parts(folder: str) -> dict[str, str]:
    """The UEA archive has its parts in two files, `NAME_TRAIN.ts` and `NAME_TEST.ts`."""
    files = list(Path(folder).glob("*.[tT][sS]"))
    parts = {path.stem.lower().rpartition("_")[2]: str(path) for path in files}
    return parts if len(files) == 2 and {*parts} == {"train", "test"} else {}


def files_in(paths: Sequence[str], parts: Sequence[str], notes: Notes) -> list[str]:
    """The files that `paths` stand for. Of a folder with parts, only the first of `parts`."""
    paths = _expanded(paths)
    # A pattern also catches what lies beside the recordings.
    passed = [path for path in paths if _is_clutter(Path(path))]
    passed = passed if len(passed) < len(paths) else []
    files: list[str] = []
    for path in paths:
        if path not in passed:
            files += _in_folder(path, parts, passed, notes) if os.path.isdir(path) else [path]
    if passed:
        notes.add(f"passed over what holds no samples: {listing(passed)}")
    folders = [{*Path(file.lower()).parts[:-1]} for file in files]
    tested = [not names.isdisjoint(("test", "testing")) for names in folders]
    if any(tested) and not all(tested) and parts[0] in TRAINING_PARTS:
        notes.add("some of the files lie in a folder for testing, and are read with the rest")
    return files


def files_within(paths: Sequence[str]) -> Iterator[str]:
    """Every file that `files_in` could choose."""
    for path in _expanded(paths):
        if os.path.isdir(path):
            yield from (f for f in _walk(path, []) if f.lower().endswith(_SUFFIXES))
        else:
            yield path


def _expanded(paths: Sequence[str]) -> list[str]:
    """Neither Python nor the shells of Windows expand a pattern."""
    return [
        found
        for path in paths
        for found in ([] if os.path.lexists(path) else sorted(glob.glob(path))) or [path]
    ]


def _is_clutter(path: Path) -> bool:
    is_document = _DOCUMENT.fullmatch(path.name) and path.is_file()
    return bool(is_document) or not _NO_SAMPLES.isdisjoint(path.parts[-2:])


def _in_folder(folder: str, parts: Sequence[str], passed: list[str], notes: Notes) -> list[str]:
    if inner := parts_of(folder) or _archive_parts(folder):
        chosen = next((inner[part.lower()] for part in parts if part.lower() in inner), None)
        if chosen is None:
            raise ArgumentError(
                f"{folder} has no folder {parts[0]!r}, but {listing(sorted(inner))}; choose one "
                f"with {option('split')}"
            )
        if os.path.isfile(chosen):
            notes.add(f"{folder}: reading only {Path(chosen).name!r}")
            return [chosen]
        notes.add(f"{folder}: reading only its folder {Path(chosen).name!r}")
        folder = chosen
    found = list(_walk(folder, passed))
    sound, other = (
        [path for path in found if path.lower().endswith(kind)] for kind in (_SOUND, _OTHER_DATA)
    )
    # Tables beside sound describe it.
    files = max(sound, other, key=len)
    if not files:
        advice = f"; to read others, such as {found[0]}, name them" if found else ""
        raise ArgumentError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}{advice}")
    passed += sorted({*found} - {*files})
    return files


def _walk(folder: str, passed: list[str]) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.name in _NO_SAMPLES or (entry.is_file() and _DOCUMENT.fullmatch(entry.name)):
            passed.append(entry.path)
        elif entry.is_dir():
            yield from _walk(entry.path, passed)
        else:
            yield entry.path


def identity(path: str) -> object:
    """The same for every name of a file, through symbolic and hard links."""
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
    except OSError:
        return real
    return status.st_dev, status.st_ino
