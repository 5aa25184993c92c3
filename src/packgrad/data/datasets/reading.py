"""Cutting files into the samples that a model takes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packgrad.core.checks import as_float32
from packgrad.core.errors import ArgumentError, FileFormatError, PackgradError, ShapeError
from packgrad.data.columns import label_columns
from packgrad.data.datasets import columns
from packgrad.data.datasets.arrays import as_labels, class_labels, holds_arrays, read_arrays
from packgrad.data.datasets.dataset import Dataset, joined
from packgrad.data.datasets.habits import Habits, Options, habits_of
from packgrad.data.datasets.labels import class_of_file, listing, name_of
from packgrad.data.datasets.targets import Task, as_flags, as_numbers, labels_within
from packgrad.data.signals import windows
from packgrad.data.tables import read_table
from packgrad.training.model import Sequential

#: A table's readings, and its labels if it has any.
Rows = tuple[NDArray[Any], NDArray[Any] | None]


@dataclass
class Reader:
    """Reads files for `model`, and notes whatever it leaves out or rearranges."""

    model: Sequential
    task: Task = Task.CLASSES
    #: Whether labels are needed.
    labelled: bool = True
    label: int | str | Sequence[int | str] | None = None
    stride: int | None = None
    ignore: Sequence[int | str] = ()
    keep: Sequence[str] = ()
    by_position: bool = False
    #: More arguments for `read_table`.
    dialect: dict[str, Any] = field(default_factory=dict)
    #: The names of the channels: those of the model's training data, or else of the first table.
    channels: list[str] | None = None
    #: The names of several label columns, likewise.
    label_names: list[str] | None = None
    #: The names in the first `classes` array, in its order.
    listed_classes: list[Any] | None = None
    #: The classes that the model knows, if they have names.
    classes: Sequence[Any] = ()
    #: How the model's training table was read, and how the first table was read here.
    remembered: Habits | None = None
    habits: Habits | None = None
    notes: list[str] = field(default_factory=list)
    _named_by: str = "the model's training data"
    _headerless: str | None = None

    def read(
        self, paths: Sequence[str], parts: Sequence[str], labels: str | None = None
    ) -> Dataset:
        """The samples of all files. `parts` chooses within an .npz; `labels` is an .npy file."""
        if labels is not None and (len(paths) != 1 or not holds_arrays(paths[0])):
            raise ArgumentError("--labels goes with one .npy file; for tables, use --label")
        return joined(
            [
                self._arrays(path, parts, labels)
                if holds_arrays(path)
                else self._cut(path, *self._table(path))
                for path in paths
            ]
        )

    def _arrays(self, path: str, parts: Sequence[str], labels: str | None) -> Dataset:
        x, y, classes, key = read_arrays(path, parts)
        self.listed_classes = self.listed_classes or classes
        if key is not None and key.lower() != "x":
            self.notes.append(f"{path}: reading {key}")
        if x.dtype.kind not in "biuf" or not x.size or not x.ndim:
            raise FileFormatError(f"{path}: expected numbers, but got {x.dtype} of shape {x.shape}")
        shape = self.model.input_shape
        one_sample = x.shape == shape
        x = x[None] if one_sample else x
        y = read_arrays(labels).x if labels else y
        if not self.labelled:
            y = None
        elif y is None and key is not None and self.task is not Task.ANOMALIES:
            raise FileFormatError(f"{path} has {key}, but no labels named y{key[1:]}")
        if y is not None:
            if y.shape[:1] != x.shape[:1]:
                raise ShapeError(f"{path} has {len(x)} samples, but labels of shape {y.shape}")
            if self.task is not Task.NUMBERS and (self.task is not Task.FLAGS or y.ndim == 1):
                y = class_labels(path, y, classes or self._text_classes())
        if x.shape[1:] == shape:
            return self._samples(path, x, y, np.arange(len(x)), 1)
        if x.ndim > 2:
            hint = "; channels come first, so swap its last axes" * (x.shape[:0:-1] == shape)
            raise ShapeError(f"{path} has samples of shape {x.shape[1:]}, not {shape}{hint}")
        return self._cut(path, x.reshape(len(x), -1), y)

    def _text_classes(self) -> list[Any] | None:
        """The model's classes, if an integer in an array can only be an index into them."""
        classes = list(self.classes)
        return classes if all(isinstance(c, str) and not c.isdigit() for c in classes) else None

    def _table(self, path: str) -> Rows:
        """Reads with the model's habits if they suit the file, and else with the options alone."""
        given = Options(label_columns(self.label), self.ignore, self.keep, self.dialect)
        if (habits := self.remembered) is None:
            return self._table_with(path, given, given)
        errors, noted = [], len(self.notes)
        for base in habits.dialects(given._replace(keep=[*self.keep, *habits.keep]), path):
            try:
                ways = list(habits.complete(base, path, self.labelled))
            except PackgradError:  # reading with `base` reports it
                ways = []
            for options in [*ways, base]:
                try:
                    return self._table_with(path, options, base)
                except PackgradError as error:
                    errors.append(error)
                    del self.notes[noted:]
        raise errors[0]

    def _table_with(self, path: str, options: Options, base: Options) -> Rows:
        if self.task is Task.ANOMALIES and not options.labels:
            options = self._with_evident_label(path, options)
        rows, labels = self._rows(path, options)
        classes = set(map(name_of, self.classes))
        found = labels if options.guessed and classes and len(options.labels) == 1 else None
        if found is not None and classes.isdisjoint(map(name_of, set(found))):
            raise FileFormatError(
                f"{path}: column {options.labels[0]} held the labels in training, but has none of "
                "the model's classes here; pass --label or --ignore"
            )
        if options.recalled:
            self.notes.append(f"as in training, reading with {' '.join(options.recalled)}")
        self.habits = self.habits or habits_of(options, path, base.dialect)
        return rows, labels

    def _with_evident_label(self, path: str, options: Options) -> Options:
        """Nobody need name the labels of data that is learned without them."""
        table, kept = options.columns(path), set(map(columns.folded, options.keep))
        for index, name in enumerate(table.names or ()):
            settled = index in options.ignored(table) or columns.folded(name) in kept
            if columns.names_a_label(name) and not settled:
                if self.labelled and _has_labels(path, options, index):
                    self.notes.append(f"taking {name!r} for labels; --keep makes it a channel")
                    return options._replace(labels=[index])
                self.notes.append(f"left out as labels, which are no channel: {name!r}")
                return options._replace(ignore=[*options.ignore, index])
        return options

    def _rows(self, path: str, options: Options) -> Rows:
        wanted, label_names = self._label_order(path, options)
        kept = {columns.folded(name) for name in (*options.keep, *label_names)}
        clocks: dict[str, None] = {}

        def is_clock(name: str) -> bool:
            if found := columns.names_a_time(name) and columns.folded(name) not in kept:
                clocks[name] = None
            return found

        label = wanted[0] if len(wanted) == 1 else wanted
        table = read_table(path, label, ignore=[*options.ignore, is_clock], **options.dialect)
        clocks.pop(table.label_name or "", None)
        values, names = table.values, None if table.columns is None else list(table.columns)
        labels = None if table.labels is None else as_labels(np.asarray(table.labels))
        first = names[0] if names else ""
        if (
            values.size
            and columns.folded(first) not in kept
            and columns.rises(values[:, 0], labels)
        ):
            width = values.shape[1]
            spare = not self._fits(width) and self._fits(width - 1)
            if columns.names_a_counter(first) or (columns.is_unnamed(first) and spare):
                clocks[first or "the first column"] = None
                values, names = values[:, 1:], names and names[1:]
            elif columns.is_unnamed(first) and len(values) > 10:
                self.notes.append(
                    f"{path}: the first column always rises; if it is a time, use --ignore 0"
                )
        if clocks:
            self.notes.append(f"left out as time, which is no channel: {listing(clocks)}")
        self._check_width(path, values.shape[1], names, list(clocks))
        return self._in_order(path, values, names), labels

    def _label_order(self, path: str, options: Options) -> tuple[Sequence[int | str], list[str]]:
        """Several label columns in the order of the model's outputs, and their names."""
        if len(options.labels) < 2 or (table := options.columns(path)).names is None:
            return options.labels, []
        names = [table.names[index] for index in options.labelled(table)]
        known = self.label_names = self.label_names or names
        if self.by_position or {*map(columns.folded, names)} != {*map(columns.folded, known)}:
            return options.labels, names
        return [options.labels[i] for i in columns.order_of(path, names, known, path)], names

    def _fits(self, width: int) -> bool:
        shape = self.model.input_shape
        return width == math.prod(shape) or (len(shape) == 2 and width == shape[0])

    def _check_width(
        self, path: str, width: int, names: list[str] | None = None, clocks: Sequence[str] = ()
    ) -> None:
        if self._fits(width):
            return
        shape = self.model.input_shape
        wanted = f"{math.prod(shape)} for a whole sample in each row"
        wanted = f"{shape[0]} for a signal, or {wanted}" if len(shape) == 2 else wanted
        hint = f"for this signal, the model's input_shape is [{width}, rows in a window]"
        if self._fits(width - 1):
            hint = "if one is no channel, name it with --label or --ignore"
        elif clocks and self._fits(width + 1):
            hint = f"if {clocks[-1]!r} is a channel, name it with --keep"
        raise ShapeError(
            f"{path} has {width} columns of readings{f' ({listing(names)})' if names else ''}, "
            f"but input_shape {list(shape)} takes {wanted}; {hint}"
        )

    def _in_order(self, path: str, values: NDArray[Any], names: list[str] | None) -> NDArray[Any]:
        if self.by_position:
            return values
        if names is None:
            self._headerless = path
            if self.channels:
                self.notes.append(
                    f"{path} has no header; taking its columns as {listing(self.channels)}"
                )
            return values
        if self.channels is None:
            self.channels, self._named_by = names, path
            if self._headerless:
                self.notes.append(
                    f"{self._headerless} has no header; taking its columns as {listing(names)}"
                )
        order = columns.order_of(path, names, self.channels, self._named_by)
        if order == sorted(order):
            return values
        self.notes.append(f"{path}: columns put in the order {listing(self.channels)}")
        return values[:, order]

    def _cut(self, path: str, rows: NDArray[Any], y: NDArray[Any] | None) -> Dataset:
        """Each row is a sample, or else each stretch of one label is cut into windows."""
        shape = self.model.input_shape
        self._check_width(path, rows.shape[1])
        if rows.shape[1] == math.prod(shape):
            return self._samples(path, rows.reshape(-1, *shape), y, np.arange(len(rows)), 1)
        size, stride = shape[1], self.stride or shape[1]
        stretches = self._stretches(len(rows), y, size)
        whole = [(start, stop) for start, stop in stretches if stop - start >= size]
        if not whole:
            part = "the longest stretch of one class" if len(stretches) > 1 else "the file"
            hint = "; if the labels are numbers to fit, pass --loss mse" * (
                len(stretches) > len(rows) / 2 and self.task is Task.CLASSES
            )
            raise ShapeError(
                f"{path}: a window takes {size} rows, but {part} has "
                f"{max(stop - start for start, stop in stretches)}; shorten input_shape{hint}"
            )
        used = sum(stop - start - (stop - start - size) % stride for start, stop in whole)
        if used < len(rows):
            self.notes.append(
                f"{path}: {len(rows) - used:,} of {len(rows):,} rows fill no whole window"
            )
        if y is not None and self.labelled and self.task is Task.CLASSES:
            cut = {y[start] for start, _ in whole}
            if lost := [label for label in dict.fromkeys(y) if label not in cut]:
                self.notes.append(f"{path}: no whole window has the label {listing(lost)}")
        x = np.concatenate([windows(rows[start:stop], size, stride) for start, stop in whole])
        starts = np.concatenate([np.arange(a, b - size + 1, stride) for a, b in whole])
        return self._samples(path, x, y, starts, size)

    def _stretches(self, rows: int, y: NDArray[Any] | None, size: int) -> list[tuple[int, int]]:
        """The parts of a signal that no window may leave."""
        if y is None or self.task is Task.ANOMALIES:
            return [(0, rows)]
        edges = [0, *np.unique((y[1:] != y[:-1]).nonzero()[0]) + 1, rows]
        if self.task is Task.NUMBERS and len(edges) > 2 and np.diff(edges).min() < size:
            if self.labelled:
                self.notes.append("the target changes within windows; each gets its last row's")
            return [(0, rows)]
        return list(itertools.pairwise(edges))

    def _samples(
        self, path: str, x: NDArray[Any], y: NDArray[Any] | None, starts: NDArray[Any], rows: int
    ) -> Dataset:
        """Each sample has `rows` rows. `y` has a label for every row of the file."""
        x = as_float32(x)
        finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if not finite.all():
            raise FileFormatError(
                f"{path}: the sample from row {starts[finite.argmin()]} of the data holds a value "
                "that is no finite float32; remove the sample or fill the value in"
            )
        stops = starts + rows
        if self.labelled and self.task is Task.NUMBERS:
            y = as_numbers(path, y, self.model.output_shape)
        elif y is None or not self.labelled:
            y = np.full(stops[-1], class_of_file(path), object)
        elif y.ndim > 1:
            y = as_flags(path, y, self.model.output_shape)
        y = labels_within(y, starts, stops) if self.task is Task.ANOMALIES else y[stops - 1]
        return Dataset(x, y, np.full(len(x), path, object), starts, stops)


def _has_labels(path: str, options: Options, column: int) -> bool:
    """Whether the column has a label in every row."""
    try:
        read_table(path, column, ignore=[*options.ignore, columns.names_a_time], **options.dialect)
    except FileFormatError:
        return False
    return True
