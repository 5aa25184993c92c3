"""Telling the lines that divide a log into recordings from stray ones."""

from __future__ import annotations

from array import array
from collections import Counter
from itertools import pairwise
from statistics import median_low

from packgrad.support.wording import counted

# So many empty lines are no accident, however uneven the parts. One at the end counts twice.
_SURELY_MEANT = 4
_NEARLY_ALL = 0.75


class Gaps:
    """The lines between a file's rows of data, each as the number of rows before it."""

    def __init__(self) -> None:
        self.empty = array("q")
        #: Lines such as `-,-,-`, and repeats of the header.
        self.marked = array("q")

    def recordings(self, rows: int) -> tuple[list[int], list[str]]:
        """The first row of each recording, and notes on what was taken for a divider."""
        marked = _beyond_spacing(self.marked, rows) - {0, rows}
        empty = _beyond_spacing(self.empty, rows) - {0} - marked
        ends_empty, inner = rows in empty, empty - {rows}
        edges = sorted({0, *marked, *inner, rows})
        lengths = [stop - start for start, stop in pairwise(edges)]
        usual, count = median_low(lengths), len(inner) + ends_empty
        meant = count + ends_empty >= _SURELY_MEANT or (count > 1 and max(lengths) <= count * usual)
        if not meant:
            strays = inner
        else:
            # Among recordings of one length, a stray leaves two parts that add up to it.
            usual, times = Counter(lengths).most_common(1)[0]
            around = zip(edges, edges[1:], edges[2:], strict=False)
            strays = {at for before, at, after in around if after - before == usual and times > 1}
            strays &= inner
            # Where lengths vary, two neighbours add up to the commonest by chance.
            if times + 2 * len(strays) < _NEARLY_ALL * len(lengths) or any(
                {*pair} <= strays for pair in pairwise(edges)
            ):
                strays = set()
        starts = [edge for edge in edges[:-1] if edge not in strays]
        notes = []
        if len(starts) > 1:
            kinds = ["empty lines"] * bool(inner - strays) + ["marker lines"] * bool(marked)
            notes.append(f"{' and '.join(kinds)} divide the log into {len(starts):,} recordings")
        if strays:
            notes.append(
                f"took {counted(len(strays), 'empty line')} for stray; "
                "to end a recording there, write --- on the line"
            )
        return starts, notes


def _beyond_spacing(places: array[int], rows: int) -> set[int]:
    """The places with more such lines than follow every row, as in a double-spaced file."""
    counts = Counter(places)
    inner = [count for place, count in counts.items() if 0 < place < rows]
    spacing = median_low(inner) if len(inner) > _NEARLY_ALL * (rows - 1) else 0
    return {place for place, count in counts.items() if count > spacing}
