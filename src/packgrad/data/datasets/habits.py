"""How a model's training table was read, so that later commands need not be told again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from packgrad.data.columns import Columns, Selector, folded
from packgrad.data.contents import Table
from packgrad.data.source import Source
from packgrad.data.tables import read_columns, read_table
from packgrad.support.wording import option
from packgrad.training.checkpoints.container import field

DIALECT = ("delimiter", "decimal", "header", "encoding", "bad_rows")
_ALWAYS = {"cut_ends": True}


class Options(NamedTuple):
    """How to read one table."""

    labels: Sequence[int | str]
    ignore: Sequence[int | str]
    keep: Sequence[str]
    dialect: dict[str, Any]
    #: What was taken from a model's habits, as the user would have typed it.
    recalled: Sequence[str] = ()
    #: Whether the label is a column that only stands where the training table's label stood.
    guessed: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        return {k: value for k, value in self.dialect.items() if value is not None} | _ALWAYS

    def columns(self, path: str) -> Columns:
        return read_columns(path, self.labels, self.ignore, **self.arguments)

    def table(self, path: str, left_out: Selector) -> Table:
        label = self.labels[0] if len(self.labels) == 1 else self.labels
        return read_table(path, label, ignore=[*self.ignore, left_out], **self.arguments)

    def ignored(self, columns: Columns) -> list[int]:
        return [index for column in self.ignore for index in columns.all_of("ignore", column)]

    def labelled(self, columns: Columns) -> list[int]:
        return [columns.one_of("label", column) for column in self.labels]


@dataclass(frozen=True)
class Place:
    """A column of the training table. It has no name if that had no header."""

    index: int
    name: str | None


@dataclass(frozen=True)
class Habits:
    width: int
    labels: list[Place]
    ignore: list[Place]
    keep: list[str]
    #: Those of the options in `DIALECT` that were given.
    dialect: dict[str, Any]

    def complete(self, given: Options, path: str, labelled: bool) -> Iterator[Options]:
        """Ways to read `path` in which these habits add to what is `given`, best first."""
        expected = given.labels or [place.name or place.index for place in self.labels]
        columns = given._replace(labels=expected).columns(path)
        by_index = not given.labels and not given.ignore
        settled = {*given.ignored(columns), *given.labelled(columns)}
        labels, ignore = (
            [
                i
                for place in places
                for i in self._find(place, columns, by_index)
                if i not in settled
            ]
            for places in (self.labels, self.ignore)
        )

        def adding(labels: list[int], ignore: list[int]) -> Options:
            chosen = [("label", i) for i in labels] + [("ignore", i) for i in ignore]
            names = columns.names or [""] * columns.width
            return given._replace(
                labels=labels or given.labels,
                ignore=[*given.ignore, *ignore],
                recalled=[
                    *given.recalled,
                    *(option(kind, names[i] or i) for kind, i in chosen),
                ],
                # A header that only the label's name revealed must be found again.
                dialect=given.dialect | ({"header": columns.line} if columns.names else {}),
            )

        if labels and not given.labels:
            guessed = columns.names is None or self.labels[0].name is None
            yield adding(labels, ignore)._replace(guessed=guessed)
            if labelled or guessed:
                return
        # New recordings may have the label's column, but nothing in it yet.
        yield adding([], ignore + labels)

    def dialects(self, given: Options, path: str) -> Iterator[Options]:
        """`given`, and then with the training table's dialect: what a file shows comes first."""
        encoding = self.dialect.get("encoding")
        # No file shows which code page it is in: all are taken for Western European.
        if (
            encoding
            and not given.dialect.get("encoding")
            and Source(path, None).encoding == "cp1252"
        ):
            dialect = given.dialect | {"encoding": encoding}
            yield given._replace(dialect=dialect, recalled=[option("encoding", encoding)])
        yield given
        added = {k: value for k, value in self.dialect.items() if given.dialect.get(k) is None}
        if added:
            recalled = [
                option("header-line" if type(value) is int else name, value)
                for name, value in added.items()
            ]
            yield given._replace(dialect=given.dialect | added, recalled=recalled)

    def _find(self, place: Place, columns: Columns, by_index: bool) -> list[int]:
        """Where `place` is in another table: by name, or else by index in one of the same width."""
        if place.name is None or columns.names is None:
            return [place.index] if by_index and columns.width == self.width else []
        found = [i for i, name in enumerate(columns.names) if folded(name) == folded(place.name)]
        return [place.index] if place.index in found else found if len(found) == 1 else []


def habits_of(options: Options, path: str, dialect: dict[str, Any]) -> Habits:
    columns = options.columns(path)

    def place(index: int) -> Place:
        return Place(index, columns.names[index] if columns.names else None)

    return Habits(
        columns.width,
        [place(index) for index in options.labelled(columns)],
        [place(index) for index in sorted(set(options.ignored(columns)))],
        sorted(set(options.keep)),
        {name: value for name, value in dialect.items() if value is not None},
    )


def stored_habits(stored: Any) -> Habits:
    """From what `dataclasses.asdict` made."""

    def place(entry: Any) -> Place:
        index = field(entry, "index", int)
        return Place(index, None if entry.get("name") is None else field(entry, "name", str))

    # Older files have one label, or None.
    labels = field(stored, "labels", list) if "labels" in stored else [stored.get("label")]
    return Habits(
        field(stored, "width", int),
        [place(entry) for entry in labels if entry is not None],
        [place(entry) for entry in field(stored, "ignore", list)],
        [str(name) for name in field(stored, "keep", list)],
        {name: value for name, value in field(stored, "dialect", dict).items() if name in DIALECT},
    )
