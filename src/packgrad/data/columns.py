"""Choosing columns by index, name or predicate."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from packgrad.core.errors import ArgumentError
from packgrad.data.source import File
from packgrad.support.wording import option, shown

Selector: TypeAlias = int | str | Callable[[str], bool]


def folded(name: str) -> str:
    """A name without regard to case, spacing, or how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_column(value: object) -> bool:
    """Whether this is an index or a name."""
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def selectors(ignore: Selector | Iterable[Selector] | None) -> list[Selector]:
    """The `ignore` option as a list."""
    if ignore is None:
        return []
    items = list(ignore) if isinstance(ignore, Iterable) and not is_column(ignore) else [ignore]
    for item in items:
        if not (is_column(item) or callable(item)):
            raise ArgumentError(f"ignore takes indices, names or functions, but got {item!r}")
    return items  # type: ignore[return-value]


def label_columns(label: int | str | Sequence[int | str] | None) -> list[int | str]:
    """The `label` option as a list."""
    if label is None:
        return []
    items: list[Any] = list(label) if isinstance(label, list | tuple) else [label]
    if not all(map(is_column, items)):
        raise ArgumentError(
            f"label must be a column's index or name, or a list of these, but got {label!r}"
        )
    return items


@dataclass(frozen=True)
class Columns:
    """The columns of one file."""

    source: File
    names: list[str] | None
    width: int
    #: The header's line, or else the first line of data.
    line: int | None = None

    def choose(
        self, labels: list[int | str], ignored: list[Selector], blank: Iterable[int] = ()
    ) -> tuple[list[int], list[int]]:
        """The columns of the labels, and those of the values."""
        labelled = [self.one_of("label", label) for label in labels]
        if len(set(labelled)) < len(labelled):
            raise self.source.error(f"{option('label')} names one column twice", self.line)
        left_out = {*labelled, *blank}
        for selector in ignored:
            left_out.update(self.all_of("ignore", selector))
        kept = [column for column in range(self.width) if column not in left_out]
        if not kept:
            raise self.source.error(
                f"{option('label')} and {option('ignore')} leave no column of values"
                + f"; check {option('delimiter')}" * bool(self.line),
                self.line,
            )
        return labelled, kept

    def channels(self, labels: list[int | str], ignored: list[Selector]) -> list[int]:
        """The columns of the values, in a format that has no others."""
        if labels:
            raise self.source.error(
                f"this format has no column of labels to choose; leave out {option('label')}"
            )
        return self.choose([], ignored)[1]

    def all_of(self, argument: str, selector: Selector) -> list[int]:
        """The columns meant. Only a predicate may mean none."""
        if callable(selector):
            return [column for column, name in enumerate(self.names or []) if selector(name)]
        if isinstance(selector, str):
            return self._named(argument, selector)
        if not -self.width <= selector < self.width:
            raise self.source.error(
                f"{option(argument, int(selector))} is no column; "
                f"pass an index from 0 to {self.width - 1}",
                self.line,
            )
        return [int(selector) % self.width]

    def one_of(self, argument: str, selector: int | str) -> int:
        """The one column meant."""
        first, *others = self.all_of(argument, selector)
        if others:
            raise self.source.error(
                f"several columns are named {selector!r}; "
                f"pass an index, such as {option(argument, first)} "
                f"or {option(argument, others[0])}",
                self.line,
                others[0],
            )
        return first

    def _named(self, argument: str, name: str) -> list[int]:
        if self.names is None:
            raise self.source.error(
                f"found no header in which to look up {name!r}; "
                f"pass an index as {option(argument)}"
                + f", or {option('header', True)}"
                * bool(self.line),
                self.line,
            )
        for spelling in (str, folded):
            wanted = spelling(name)
            if found := [i for i, other in enumerate(self.names) if spelling(other) == wanted]:
                return found
        listed = ", ".join(map(shown, self.names[:20])) + (", ..." if self.width > 20 else "")
        raise self.source.error(
            f"no column is named {name!r}; {option(argument)} takes an index or one of {listed}",
            self.line,
        )
