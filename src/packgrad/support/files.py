"""Writing a file so that a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from packgrad.core.errors import ArgumentError


def checked_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"path must be text or a Path, but got {type(path).__name__}")
    return os.fsdecode(path)


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Gives `path` all of `content` or leaves it as it was.

    A symbolic link is followed, and an existing file keeps its mode.
    """
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            # A rename would put a file in the place of a pipe or a device.
            target.write_bytes(content)
        else:
            _replace(target, content)
    except OSError as error:
        if error.errno is None:
            raise
        # The caller has never heard of the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, content: bytes) -> None:
    temporary = target.with_name(f".packgrad-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    # This makes the rename outlast a power cut, where the system can flush a folder.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
