"""Reading the .ts format of the UEA and UCR archives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packgrad.data.columns import Columns
from packgrad.data.contents import Opened, Request, Table
from packgrad.data.labels import Labels
from packgrad.data.mending import filled, how_to_mend
from packgrad.data.numerals import Numerals, is_missing
from packgrad.data.source import File, Row, Source
from packgrad.support.wording import counted, shown

_NUMERALS = Numerals(".", certain=False, delimited=False)


class _Case(NamedTuple):
    line: int
    #: The text of each channel.
    series: list[str]
    #: Empty if the file has no labels.
    label: str


def open_uea(file: File, request: Request) -> Opened:
    source = Source(file.path, request.encoding, request.strict)
    numbered = enumerate(map(str.strip, source.lines()), 1)
    lines = ((line, text) for line, text in numbered if text and text[0] not in "#%")
    tags = _tags(file, lines)
    if tags.get("timestamps") == ["true"]:
        raise file.error("a .ts file with timestamps is not read; resample it to even steps")
    has_classes, *classes = tags.get("classlabel") or ["false"]
    labelled = has_classes == "true" or tags.get("targetlabel") == ["true"]

    cases = []
    for line, text in lines:
        series = text.split(":")
        label = series.pop().strip() if labelled else ""
        if not series or (labelled and not label) or (classes and label.lower() not in classes):
            raise file.error(f"expected a colon and a listed label, but got {shown(label)}", line)
        cases.append(_Case(line, series, label))
        channels, length = len(cases[0].series), cases[0].series[0].count(",") + 1
        if (sizes := [each.count(",") + 1 for each in series]) != [length] * channels:
            raise file.error(
                f"series of unequal length are not read: expected {channels} of {length} values, "
                f"but got the lengths {sizes[:8]}; pad or cut all cases to one shape",
                line,
            )
    if not cases:
        raise file.error("expected whole cases after @data, but found none")
    return Opened(
        Columns(file, None, channels), lambda _, kept: _read(source, cases, kept, request.bad_rows)
    )


def _read(source: Source, cases: list[_Case], kept: Sequence[int], bad_rows: str) -> Table:
    labels, samples, holes = Labels(source, 0), [], 0
    for line, series, label in cases:
        sample = np.stack([_numbers(source, line, series[channel].split(",")) for channel in kept])
        if missing := int(np.isnan(sample).sum()):
            if source.strict:
                raise source.error(f"this case has missing values; {how_to_mend('cases')}", line)
            sample = filled(sample.T, [0]).T
            if bad_rows == "skip" or np.isnan(sample).any():
                continue
            holes += missing
        samples.append(sample)
        if label:
            labels.add(Row(line, [label], 1))
    if not samples:
        raise source.error("expected whole cases after @data, but found none")
    notes = []
    if skipped := len(cases) - len(samples):
        notes.append(f"skipped {counted(skipped, 'case')} with missing values")
    if holes:
        notes.append(f"filled {counted(holes, 'missing value')} with nearby values")
    found = labels.finish(_NUMERALS) if cases[0].label else None
    return Table(np.stack(samples), found, None, None, notes=notes)


def _tags(file: File, lines: Iterator[tuple[int, str]]) -> dict[str, list[str]]:
    """The words after each @ up to @data, in lower case."""
    tags: dict[str, list[str]] = {}
    for _, text in lines:
        name, *words = text.lower().split()
        if name == "@data":
            return tags
        tags[name.removeprefix("@")] = words
    raise file.error("expected the line @data of a .ts file, but found none")


def _numbers(file: File, line: int, cells: list[str]) -> NDArray[np.float64]:
    if (plain := _NUMERALS.read_plain(cells)) is not None:
        return plain
    for cell in cells:
        if not is_missing(cell) and _NUMERALS.read_plain([cell]) is None:
            raise file.error(f"expected a number or ?, but got {shown(cell)}; correct it", line)
    return np.array([np.nan if is_missing(cell) else float(cell) for cell in cells])
