"""Reading the .ts format of the UEA and UCR archives."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from packgrad.data.columns import Columns
from packgrad.data.contents import Request, Table
from packgrad.data.labels import Labels
from packgrad.data.mending import filled
from packgrad.data.numerals import Numerals, is_missing
from packgrad.data.source import File, Row, Source
from packgrad.support.wording import counted, option, shown

_NUMERALS = Numerals(".", certain=False, delimited=False)


def read_uea(file: File, request: Request) -> Table:
    source = Source(file.path, request.encoding, request.strict)
    numbered = enumerate(map(str.strip, source.lines()), 1)
    lines = ((line, text) for line, text in numbered if text and text[0] not in "#%")
    tags = _tags(file, lines)
    if tags.get("timestamps") == ["true"]:
        raise file.error("a .ts file with timestamps is not read; resample it to even steps")
    has_classes, *classes = tags.get("classlabel") or ["false"]
    labelled = has_classes == "true" or tags.get("targetlabel") == ["true"]

    labels, cases, kept = Labels(source, 0), [], []
    shape: tuple[int, int] | None = None
    skipped = holes = 0
    for line, text in lines:
        parts = text.split(":")
        label = parts.pop().strip() if labelled else ""
        series = [part.split(",") for part in parts]
        if not series or (labelled and not label) or (classes and label.lower() not in classes):
            raise file.error(f"expected a colon and a listed label, but got {shown(label)}", line)
        if shape is None:
            shape = len(series), len(series[0])
            kept = Columns(file, None, len(series)).channels(request.labels, request.ignored)
        if (sizes := list(map(len, series))) != [shape[1]] * shape[0]:
            raise file.error(
                f"series of unequal length are not read: expected {shape[0]} of {shape[1]} values, "
                f"but got the lengths {sizes[:8]}; pad or cut all cases to one shape",
                line,
            )
        case = np.stack([_numbers(file, line, series[channel]) for channel in kept])
        if missing := int(np.isnan(case).sum()):
            if request.strict:
                raise file.error(
                    f"this case has missing values; pass {option('bad_rows', 'fill')} to repeat "
                    f"the last good value, or {option('bad_rows', 'skip')} to leave out such cases",
                    line,
                )
            case = filled(case.T, [0]).T
            if request.bad_rows == "skip" or np.isnan(case).any():
                skipped += 1
                continue
            holes += missing
        cases.append(case)
        if labelled:
            labels.add(Row(line, [label], 1))
    if not cases:
        raise file.error("expected whole cases after @data, but found none")
    notes = [f"skipped {counted(skipped, 'case')} with missing values"] * bool(skipped)
    notes += [f"filled {counted(holes, 'missing value')} with nearby values"] * bool(holes)
    found = labels.finish(_NUMERALS) if labelled else None
    return Table(np.stack(cases), found, None, None, notes=notes)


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
