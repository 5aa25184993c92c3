"""DATA and the options that turn it into samples."""

from __future__ import annotations

import argparse
from typing import Any

from packgrad.cli import repeats, values
from packgrad.cli.model_files import ModelFile
from packgrad.cli.output import tell
from packgrad.core.errors import ArgumentError
from packgrad.data.datasets.dataset import Dataset
from packgrad.data.datasets.habits import DIALECT
from packgrad.data.datasets.reading import Reader
from packgrad.data.datasets.targets import Task

DATA_HELP = """
DATA is CSV or TSV tables, .npy files, or .npz files with x and y, or x_train and y_train. Without
--label, a file's class is its name up to the first dot: wave.1.csv and wave.2.csv are both 'wave'.
A table with a column for each channel is a signal, and is cut into windows of the model's length.
A table with a whole sample in each row is taken row by row. A time column is left out.
A checkpoint remembers the --label, --ignore and --keep that it was trained with.
"""
#: The parts of an .npz file, in the order in which they are looked for.
TEST_PARTS = ("test", "", "val", "valid", "validation", "train")
TRAINING_PARTS = ("train", "")


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help="tables, .npy or .npz files")
    parser.epilog = f"{parser.epilog}{DATA_HELP}"
    add = parser.add_argument_group(
        "reading DATA", "COLUMN is a name, or an index from 0; -1 is the last."
    ).add_argument
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add(
        "--label",
        type=values.column,
        metavar="COLUMN",
        help="the column with the labels; repeat it for several targets",
        **repeatable,
    )
    add("--labels", metavar="FILE", help="an .npy file with the labels of an .npy file")
    add("--split", metavar="NAME", help="read x_NAME and y_NAME of an .npz file")
    add("--stride", type=values.count, metavar="N", help="rows between windows (no overlap)")
    add(
        "--ignore", type=values.column, metavar="COLUMN", help="leave out; repeatable", **repeatable
    )
    add("--keep", metavar="NAME", help="a channel that only looks like a time", **repeatable)
    add("--by-position", action="store_true", help="match columns by order, whatever their names")
    add("--delimiter", type=values.delimiter, metavar="CHAR", help="or 'tab' (detected)")
    add("--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark (detected)")
    add("--header", action=repeats.Switch, help="whether there is one (detected)")
    add("--header-line", dest="header", type=values.count, metavar="N", help="its line, from 1")
    add("--encoding", metavar="NAME", help="such as cp1250 (detected)")


def reader_for(arguments: argparse.Namespace, opened: ModelFile, labelled: bool = True) -> Reader:
    model, labels = opened.model, list(dict.fromkeys(arguments.label))
    if len(labels) > 1 and opened.task not in (Task.NUMBERS, Task.FLAGS):
        raise ArgumentError(
            f"got --label {labels[0]!r} and --label {labels[1]!r}, but one column holds the "
            "labels, and --ignore leaves out another; several need an output each, and --loss "
            "mse, huber or binary_cross_entropy"
        )
    named = model.classes is not None and opened.task in (Task.CLASSES, Task.FLAGS)
    flags = list(map(str, opened.classes)) if named and opened.task is Task.FLAGS else None
    return Reader(
        model,
        opened.task,
        labelled,
        labels,
        stride=arguments.stride,
        ignore=arguments.ignore,
        keep=arguments.keep,
        by_position=arguments.by_position,
        dialect={name: getattr(arguments, name) for name in DIALECT},
        channels=opened.record.channels or None,
        label_names=flags or opened.record.label_names,
        classes=opened.classes if named else (),
        remembered=opened.record.habits,
    )


def read_data(arguments: argparse.Namespace, reader: Reader, parts: tuple[str, ...]) -> Dataset:
    return reader.read(
        arguments.data, [arguments.split] if arguments.split else parts, arguments.labels
    )


def tell_notes(reader: Reader) -> None:
    """Call it once the data is known to be good, so that a mistake's line stands alone."""
    for note in dict.fromkeys(reader.notes):
        tell(note)
