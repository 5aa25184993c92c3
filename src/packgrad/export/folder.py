"""Puts an export in the place of an earlier one, in a folder that may hold other files too."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from packgrad.export.kernels import LOCAL_INCLUDE, PORTABLE
from packgrad.support.files import write_together

# Names that only exports use, in today's layout or an older one.
_GENERATED = ("tables.h", "*.c.h", "portable_*.c", "blob.c", "codec.c", "funnel.c", "training.c")


def write_files(folder: Path, files: Mapping[str, str], prefix: str) -> None:
    """Writes all `files` and removes what only an earlier export used, or changes nothing."""
    # These two leave first and arrive last, so even what a kill leaves behind does not compile.
    entries = (f"{prefix}_model.h", f"{prefix}_model.c")
    names = sorted(files, key=lambda name: name in entries)
    contents = {folder / name: files[name].encode() for name in names}
    runtime = folder / f"{prefix}_runtime"
    earlier = (runtime / name for name in _earlier_files(runtime))
    write_together(contents, remove=[path for path in earlier if path not in contents])


def _earlier_files(runtime: Path) -> set[str]:
    """The generated files in the runtime's folder, and the files there that they include."""
    waiting = [path.name for pattern in _GENERATED for path in runtime.glob(pattern)]
    waiting += [f"kernels/{path.name}" for path in PORTABLE.glob("kernels/*.h")]
    found: set[str] = set()
    while waiting:
        name = os.path.normpath(waiting.pop())
        if name in found or name.startswith("..") or not (runtime / name).is_file():
            continue
        found.add(name)
        text = (runtime / name).read_text(encoding="utf-8", errors="replace")
        waiting += [str(Path(name).parent / included) for included in LOCAL_INCLUDE.findall(text)]
    return found
