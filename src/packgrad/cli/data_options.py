"""DATA and the options that turn it into samples."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

from numpy.typing import NDArray

from packgrad.cli import repeats, values
from packgrad.cli.datasets.arrays import has_part
from packgrad.cli.datasets.dataset import Dataset, channel_statistics, split
from packgrad.cli.datasets.habits import DIALECT, Habits
from packgrad.cli.datasets.labels import classes_for
from packgrad.cli.datasets.reading import Reader
from packgrad.cli.model_files import ModelFile
from packgrad.cli.output import tell
from packgrad.core.errors import ArgumentError

Pair = tuple[NDArray[Any], NDArray[Any]]

DATA_HELP = """
DATA is CSV or TSV tables, .npy files, or .npz files with x and y, or x_train and y_train. Without
--label, a file's class is its name up to the first dot: wave.1.csv and wave.2.csv are both 'wave'.
A table with a column for each channel is a signal, and is cut into windows of the model's length.
A table with a whole sample in each row is taken row by row. A time column is left out.
A checkpoint remembers the --label, --ignore and --keep that it was trained with.
"""
#: The parts of an .npz file, in the order in which they are looked for.
TEST_PARTS = ("test", "", "val", "valid", "validation", "train")
TRAINING_PARTS, _VALIDATION_PARTS = ("train", ""), ("val", "valid", "validation")
_DEFAULT_SHARE = 0.2


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help="tables, .npy or .npz files")
    parser.epilog = f"{parser.epilog}{DATA_HELP}"
    add = parser.add_argument_group(
        "reading DATA", "COLUMN is a name, or an index from 0; -1 is the last."
    ).add_argument
    add("--label", type=values.column, metavar="COLUMN", help="the column with the labels")
    add("--labels", metavar="FILE", help="an .npy file with the labels of an .npy file")
    add("--split", metavar="NAME", help="read x_NAME and y_NAME of an .npz file")
    add("--stride", type=values.count, metavar="N", help="rows between windows (no overlap)")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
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


def add_training_data(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    group = parser.add_argument_group("validation, scaling and classes")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--validation",
        type=values.share,
        metavar="SHARE",
        help=f"hold out this last part of each class; 0 for none (x_val, or {_DEFAULT_SHARE})",
    )
    either(
        "--validation-data",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="validate on these files",
    )
    group.add_argument(
        "--standardize",
        action=repeats.Switch,
        help="scale each channel by the training data (yes, unless MODEL has weights)",
    )
    group.add_argument(
        "--new-classes", action="store_true", help="replace MODEL's classes with those of DATA"
    )


def reader_for(arguments: argparse.Namespace, opened: ModelFile, labelled: bool = True) -> Reader:
    return Reader(
        opened.model,
        targets=("numbers" if opened.loss == "mse" else "classes") if labelled else None,
        label=arguments.label,
        stride=arguments.stride,
        ignore=arguments.ignore,
        keep=arguments.keep,
        by_position=arguments.by_position,
        dialect={name: getattr(arguments, name) for name in DIALECT},
        channels=opened.record.channels or None,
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


class TrainingData(NamedTuple):
    training: Pair
    validation: Pair | None
    #: Where the validation data came from.
    source: str
    channels: list[str]
    habits: Habits | None


def training_data_for(arguments: argparse.Namespace, opened: ModelFile) -> TrainingData:
    """Reads and splits DATA, and gives the model its classes and its scaling."""
    model, reader = opened.model, reader_for(arguments, opened)
    if arguments.new_classes:
        model.classes = None
    # The order of the files on the command line then has no bearing on the result.
    arguments.data = sorted(arguments.data)
    data = read_data(arguments, reader, TRAINING_PARTS)
    habits = reader.habits or reader.remembered
    if reader.targets == "classes" and model.classes is None:
        model.classes = classes_for(model, data.y, reader.listed_classes)
    try:
        reader.pair(data)
    except ArgumentError as error:
        raise ArgumentError(f"{error}; --new-classes replaces the model's") from None
    data, held_out, source = _validation(arguments, reader, data)
    if arguments.standardize is False:
        model.standardize(None, None)
    elif arguments.standardize or not opened.pretrained:
        model.standardize(*channel_statistics(data.x))
    elif model.standardization is None:
        reader.notes.append(
            f"{arguments.model} has weights for unscaled data; --standardize would scale it"
        )
    validation = None if held_out is None else reader.pair(held_out)
    tell_notes(reader)
    return TrainingData(reader.pair(data), validation, source, reader.channels or [], habits)


def _validation(
    arguments: argparse.Namespace, reader: Reader, data: Dataset
) -> tuple[Dataset, Dataset | None, str]:
    if files := arguments.validation_data:
        given = reader.read(sorted(files), (*_VALIDATION_PARTS, *TEST_PARTS))
        return data, given, "from --validation-data"
    if arguments.validation == 0:
        return data, None, "none"
    if arguments.validation is None and arguments.split not in _VALIDATION_PARTS:
        files = [path for path in arguments.data if has_part(path, _VALIDATION_PARTS)]
        if files:
            return data, reader.read(files, _VALIDATION_PARTS), "from the .npz file"
    share, by_class = arguments.validation or _DEFAULT_SHARE, reader.targets == "classes"
    source = f"the last {share:.0%} of {'each class' if by_class else 'the data'}"
    return *split(data, share, by_class), source
