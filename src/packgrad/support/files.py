"""Writing files so that a kill or a full disk leaves the old ones whole."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    with _reported_as(path), contextlib.ExitStack() as undo:
        if target.exists() and not target.is_file():
            # A rename would put a file in the place of a pipe or a device.
            target.write_bytes(content)
            return
        _staged(target, content, undo).replace(target)
    _flush(target.parent)


def write_together(contents: Mapping[Path, bytes], remove: Iterable[Path] = ()) -> None:
    """Writes every file, with its folders, and removes those in `remove`, or changes nothing.

    Links and modes are treated as by `write_atomically`. The last file of `contents` is absent
    for as long as the others are changing, so a kill never leaves it beside a mix of old and new.
    """
    targets = {path: Path(os.path.realpath(path)) for path in contents}
    with contextlib.ExitStack() as undo:
        staged, old = {}, []
        for path, target in targets.items():
            with _reported_as(path):
                if target.exists() and not target.is_file():
                    raise OSError(errno.EEXIST, "Something other than a file is in the way")
                for folder in reversed(target.parents):
                    if not folder.exists():
                        undo.callback(_quietly, os.rmdir, folder)
                        folder.mkdir()
                staged[path] = _staged(target, contents[path], undo)
        for path in [*reversed(targets), *remove]:
            if (target := targets.get(path, path)).exists():
                old.append(_temporary_beside(target))
                _move(target, old[-1], path, undo)
        for path, target in targets.items():
            _move(staged[path], target, path, undo)
        undo.pop_all()
    for path in old:
        _quietly(os.unlink, path)
    for folder in {target.parent for target in targets.values()}:
        _flush(folder)


@contextlib.contextmanager
def _reported_as(path: str | os.PathLike[str]) -> Iterator[None]:
    """The caller has never heard of the temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _quietly(action: Callable[..., object], *paths: Path) -> None:
    with contextlib.suppress(OSError):
        action(*paths)


def _temporary_beside(target: Path) -> Path:
    return target.with_name(f".packgrad-{os.urandom(8).hex()}.tmp")


def _staged(target: Path, content: bytes, undo: contextlib.ExitStack) -> Path:
    temporary = _temporary_beside(target)
    undo.callback(_quietly, os.unlink, temporary)
    with temporary.open("xb") as file:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return temporary


def _move(source: Path, target: Path, path: Path, undo: contextlib.ExitStack) -> None:
    # Noted first, since Ctrl-C can come between any two lines.
    undo.callback(_quietly, os.replace, target, source)
    with _reported_as(path):
        source.replace(target)


def _flush(folder: Path) -> None:
    """Makes a rename outlast a power cut, where the system can flush a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
