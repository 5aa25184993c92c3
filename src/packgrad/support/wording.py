"""Advice in errors, worded for whoever reads it: as Python, or as the command's options."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


@contextmanager
def for_command_line() -> Iterator[None]:
    """Errors made within this block give their advice as options."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def worded(python: str, options: str) -> str:
    """Whichever of two wordings the reader can type."""
    return options if _ON_COMMAND_LINE.get() else python


def option(name: str, value: object = None) -> str:
    """An argument that the command takes under the same name: `decimal=','` or `--decimal ','`."""
    flag = name.replace("_", "-")
    if value is None:
        return worded(f"{name}=", f"--{flag}")
    if isinstance(value, bool):
        return worded(f"{name}={value}", f"--{flag}" if value else f"--no-{flag}")
    return worded(f"{name}={value!r}", f"--{flag} {value!r}")
