"""The kernels of portable/kernels/columns.h. An element has `width` bytes: a code, or a float."""

from collections.abc import Sequence

from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernel import Kernel
from packgrad.core.sliding import Lines

#: PG_SPLICED
_SPLICED = 3


class Splice(Kernel):
    """(parts...): of each, which has so many columns, this run of them. They go side by side."""

    def __init__(self, lines: Lines, width: int, parts: Sequence[tuple[int, range]]) -> None:
        if [(lines.length, range(lines.length))] == list(parts):  # a plain copy is one long line
            lines = Lines(1, lines.length, lines.outer * lines.inner)
        column, step = lines.outer * lines.inner, lines.inner * width
        total = sum(len(run) for _, run in parts)
        sizes = [column * length for length, _ in parts]
        super().__init__(sizes, column * total, stored=range(len(parts)))
        cuttings = [
            {"pitch": length * step, "first": run.start * step, "count": len(run) * step}
            for length, run in [*parts, *[(0, range(0))] * (_SPLICED - len(parts))]
        ]
        fields = {"cuttings": cuttings, "lines": lines.outer, "pitch": total * step}
        self.c_counterpart = BuiltIn("columns", "pg_splice", "pg_splicing", fields)


class FindFloor(Kernel):
    """(peaks)"""

    def __init__(self, lines: Lines, depth: float) -> None:
        super().__init__([lines.length], lines.outer)
        self.c_counterpart = BuiltIn("columns", "pg_find_floor", "pg_depth", {"depth": depth})


def _on_floors(name: str, lines: Lines, width: int) -> BuiltIn:
    fields = {"lines": lines.outer, "length": lines.length, "are_codes": width == 1}
    return BuiltIn("columns", name, "pg_floors", fields)


class RaiseToFloor(Kernel):
    """(x, floor)"""

    def __init__(self, lines: Lines, width: int) -> None:
        size = lines.outer * lines.length
        super().__init__([size, lines.outer], size, stored=range(2))
        self.c_counterpart = _on_floors("pg_raise_to_floor", lines, width)


class FloorsDiffer(Kernel):
    """(x, floor, other floor)"""

    def __init__(self, lines: Lines, width: int) -> None:
        super().__init__([lines.outer * lines.length, lines.outer, lines.outer], 1, stored=range(3))
        self.c_counterpart = _on_floors("pg_floors_differ", lines, width)
