"""Options that are given more than once."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

# Dropping one of these would train on other data than the user named.
_ONLY_ONCE = {
    "labels": "one file holds the labels",
    "split": "one part of an .npz file is read",
}


def note_setting(namespace: argparse.Namespace, setting: str, option: str, value: object) -> None:
    """Keeps a warning if `option` gives `setting` another value than an earlier one did."""
    given = vars(namespace).setdefault("given", {})
    earlier_option, earlier = given.get(setting, (option, value))
    given[setting] = option, value
    if repr(earlier) == repr(value):  # not ==, for which --header is --header-line 1
        return
    first, last = _spelled(earlier_option, earlier), _spelled(option, value)
    if option.removeprefix("--") in _ONLY_ONCE:
        raise argparse.ArgumentError(None, f"got {first} and {last}, but {_ONLY_ONCE[setting]}")
    vars(namespace).setdefault("overridden", []).append(f"{last} overrode {first}")


def was_given(namespace: argparse.Namespace, name: str) -> bool:
    """Whether the option is on the command line, even if with its default."""
    value = getattr(namespace, name, None)
    is_set = value is True or (isinstance(value, list) and bool(value))
    return is_set or name in getattr(namespace, "given", ())


def _spelled(option: str, value: object) -> str:
    return option if isinstance(value, bool) else f"{option} {value!r}"


class Store(argparse.Action):
    """An option with one value. The last counts, as scripts that add to their defaults expect."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        if option is not None:
            note_setting(namespace, self.dest, option, values)
        setattr(namespace, self.dest, values)


class Switch(argparse.BooleanOptionalAction):
    """An option with a --no- form."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        super().__call__(parser, namespace, values, option)
        note_setting(namespace, self.dest, str(option), getattr(namespace, self.dest))


def last_of(namespace: argparse.Namespace, pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The fields that --precision sets. It overrides an option of the same name."""
    for name, value in pairs:
        note_setting(namespace, name, f"--precision {name}", value)
    return dict(pairs)
