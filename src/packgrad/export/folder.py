"""Puts an export in the place of an earlier one, in a folder that may hold other files too."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from packgrad.export.kernels import LOCAL_INCLUDE, PORTABLE
from packgrad.support.files import write_together

# Names that only exports use, in today's layout or an older one.
_GENERATED = ("tables.h", "*.c.h", "portable_*.c", "blob.c", "codec.c", "funnel.c", "training.c")
# A file with this mark, such as CMakeLists.txt, replaces only one that has the mark too.
_MARK = "Written by packgrad."


def write_files(folder: Path, files: Mapping[str, str], prefix: str) -> list[str]:
    """Writes `files` and removes what only an earlier export used, or changes nothing.

    Returns the names of those that it left out, because the user has their own.
    """
    kept = [name for name in files if _MARK in files[name] and _is_the_users(folder / name)]
    # These two leave first and arrive last, so even what a kill leaves behind does not compile.
    entries = (f"{prefix}_model.h", f"{prefix}_model.c")
    names = sorted(files, key=lambda name: name in entries)
    contents = {folder / name: files[name].encode() for name in names if name not in kept}
    runtime = folder / f"{prefix}_runtime"
    earlier = (runtime / name for name in _earlier_files(runtime, folder / entries[1]))
    write_together(contents, remove=[path for path in earlier if path not in contents])
    return kept


def _is_the_users(path: Path) -> bool:
    return path.is_file() and _MARK.encode() not in path.read_bytes()


def _earlier_files(runtime: Path, main: Path) -> set[str]:
    """The generated files in the runtime's folder, and those there that they or `main` include."""
    waiting = [path.name for pattern in _GENERATED for path in runtime.glob(pattern)]
    waiting += [f"kernels/{path.name}" for path in PORTABLE.glob("kernels/*.h")]
    if main.is_file():
        waiting += [os.path.relpath(name, runtime.name) for name in _included_by(main)]
    found: set[str] = set()
    while waiting:
        name = os.path.normpath(waiting.pop())
        if name in found or name.startswith("..") or not (runtime / name).is_file():
            continue
        found.add(name)
        waiting += [str(Path(name).parent / included) for included in _included_by(runtime / name)]
    return found


def _included_by(path: Path) -> list[str]:
    return LOCAL_INCLUDE.findall(path.read_text(encoding="utf-8", errors="replace"))
