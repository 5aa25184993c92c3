"""The wording of errors: where they arose, and advice as Python or as the command's options."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from packgrad.core.errors import PackgradError

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
_MOST_LISTED = 12


@contextmanager
def for_command_line() -> Iterator[None]:
    """Errors made within this block give their advice as options."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


@contextmanager
def prefixed(place: str, kind: type[PackgradError] | None = None) -> Iterator[None]:
    """Puts `place` before our errors within this block. They keep their type unless given one."""
    try:
        yield
    except PackgradError as error:
        raise (kind or type(error))(f"{place}: {error}") from None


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


def loss_option(name: str) -> str:
    return worded(f"loss={name!r}", f"--loss {name}")


def shown(text: str) -> str:
    """A user's text, made short and safe for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def listing(names: Iterable[object]) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:_MOST_LISTED]) + (", ..." if len(quoted) > _MOST_LISTED else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
