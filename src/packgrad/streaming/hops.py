"""The ops that move a course on by one hop, and the columns that they keep for later hops.

An op runs twice at most: on the first columns of the window, if those depend on padding, and on
the last, which are new or depend on padding. All between comes from earlier hops.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernels.columns import Splice
from packgrad.core.op import Op, in_int8
from packgrad.core.schedule import TILE_ROWS
from packgrad.core.sliding import Axis, Lines
from packgrad.graph.slots import Slot, Stored, Wire
from packgrad.streaming.tracks import Course, timed_operands

ROLE = "stream"


class Span(NamedTuple):
    """These columns of a wire lie in `slot`, whose first column would be the wire's `origin`."""

    slot: Slot
    origin: int
    columns: range

    def within(self, wanted: range) -> Span:
        start, stop = max(self.columns.start, wanted.start), min(self.columns.stop, wanted.stop)
        return self._replace(columns=range(start, stop))

    def later(self, shift: int) -> Span:
        """As it is counted once the window has moved on by so many columns."""
        start, stop = self.columns.start - shift, self.columns.stop - shift
        return Span(self.slot, self.origin - shift, range(start, stop))


def span_of(slot: Slot, columns: range) -> Span:
    return Span(slot, columns.start, columns)


def width_of(slot: Slot) -> int:
    return slot.format.stored_bits // 8


def splice(lines: Lines, spans: Iterable[Span], wanted: range, target: Slot) -> Op:
    """The op that writes the `wanted` columns to `target`."""
    used = [span for span in (each.within(wanted) for each in spans) if span.columns]
    column = lines.outer * lines.inner
    parts = [(span.slot.size // column, span.later(span.origin).columns) for span in used]
    kernel = Splice(lines, width_of(target), parts)
    return Op(kernel, tuple(span.slot for span in used), target, owner="the stream")


def _read_by(axis: Axis, columns: range) -> range:
    """The columns of its operands that these windows read."""
    stop = (columns.stop - 1) * axis.stride - axis.pad + axis.span
    return range(max(columns.start * axis.stride - axis.pad, 0), min(stop, axis.size))


def _lacks(op: Op, columns: range) -> bool:
    """Whether a product is faster with one more column, since that fills its last register tile."""
    function = op.kernel.c_counterpart if op.kernel else None
    is_product = isinstance(function, BuiltIn) and function.products > 0
    return is_product and len(columns) % TILE_ROWS == TILE_ROWS - 1


def _must_precede(op: Op, update: Op) -> bool:
    return update.target in op.operands or op.target in update.operands


class Hop:
    """Keeps the wires `wholes` whole, and of the others only what later hops will read.

    The `source` is given by a span: of the rows of one hop, or else of all its columns. With rows,
    the first columns of a window are computed as soon as theirs have come, and wait in a queue.
    So the rows themselves need not be kept for a whole window.
    """

    def __init__(
        self, course: Course, source: Wire, given: Span, wholes: Collection[Wire], has_rows: bool
    ) -> None:
        self._course, self._wholes = course, wholes
        self.ops: list[Op] = []
        self.stored: list[Stored] = []
        #: Where a wire is kept, and which of its columns that holds after a hop.
        self.kept: dict[Wire, Span] = {}
        self._find_demands()
        #: By how many hops the first columns are computed early.
        self._lead = self._longest_lead(source) if has_rows else 0
        #: Where the columns lie: of this window, and of the one whose first columns are computed.
        self._now: dict[Wire, list[Span]] = {source: [given]}
        self._ahead: dict[Wire, list[Span]] = {source: [given]}
        #: They overwrite what the other ops read of earlier hops.
        self._updates: list[Op] = []
        if has_rows:
            self._keep(source, [], given)
        for op, (first, last) in self._pieces.items():
            wire = op.target
            assert isinstance(wire, Wire)
            left = [self._compute(op, first, self._ahead)] if first else []
            right = self._compute(op, last, self._now)
            self._now[wire], self._ahead[wire] = [right], left
            if wire in self._keeps:
                self._keep(wire, left, right)
        # As early as they may, so that the new columns can leave the arena.
        for op in self._updates:
            uses = (t for t, other in enumerate(self.ops) if _must_precede(other, op))
            self.ops.insert(max(uses, default=-1) + 1, op)

    def _find_demands(self) -> None:
        """From the back: how many first columns of each wire are read, and from where the last."""
        tracks = self._course.tracks
        heads = self._heads = Counter({wire: tracks[wire].steady.start for wire in self._wholes})
        tails = self._tails = {wire: tracks[wire].lines.length for wire in self._wholes}
        self._keeps, pieces = set(self._wholes), {}
        for op, slide in reversed(self._course.slides.items()):
            if not isinstance(wire := op.target, Wire) or wire not in tails:
                continue
            (_, length, _), shift, steady, _ = tracks[wire]
            fresh, axis = steady.stop - shift, slide.axis
            # Fewer columns than a hop brings are computed again rather than kept.
            if slide.carried or fresh - tails[wire] >= shift:
                self._keeps.add(wire)
            head, tail = (0, fresh) if wire in self._keeps else (heads[wire], tails[wire])
            first = range(max(head, steady.start) if heads[wire] else 0)
            first, last = (
                range(min(first.stop + _lacks(op, first), steady.stop)),
                range(tail, length),
            )
            if not slide.carried:
                last = range(max(tail - _lacks(op, last), steady.start), length)
            pieces[op] = first, last
            for operand in timed_operands(op).values():
                heads[operand] = max(heads[operand], _read_by(axis, first).stop if first else 0)
                start = _read_by(axis, last).start
                tails[operand] = min(tails.get(operand, start), start)
                if axis.span > axis.stride:
                    self._keeps.add(operand)
        self._pieces = dict(reversed(pieces.items()))

    def _longest_lead(self, source: Wire) -> int:
        tracks = ((self._heads[wire], self._course.tracks[wire]) for wire in {source, *self._keeps})
        leads = ((t.steady.stop - head) // t.shift for head, t in tracks if head > t.steady.start)
        return max(min(leads, default=0), 0)

    def _compute(self, op: Op, columns: range, spans: dict[Wire, list[Span]]) -> Span:
        assert isinstance(op.target, Wire)
        slide, operands = self._course.slides[op], list(op.operands)
        read = _read_by(slide.axis, columns)
        for index, wire in timed_operands(op).items():
            operands[index] = self._gather(wire, spans[wire], read)
        pad = read.start + slide.axis.pad - columns.start * slide.axis.stride
        axis = slide.axis._replace(size=len(read), out=len(columns), pad=pad)
        if slide.carried:
            # At the first hop, the stream begins only a hop before the window ends.
            shift = self._course.tracks[op.target].shift
            too_early = slide.axis.size - shift * axis.stride - read.start
            kernel = slide.piece(axis, max(-(-too_early // axis.stride), 0))
            state = Stored(f"carried by {op.target.name}", (slide.carried,), opaque=True, role=ROLE)
            operands.append(state)
            self.stored.append(state)
        else:
            kernel = slide.piece(axis)
        target = self._wire(op.target, columns)
        piece = replace(op, kernel=kernel, operands=tuple(operands), target=target, twin_of=None)
        self.ops.append(in_int8(piece) if op.twin_of else piece)
        return span_of(target, columns)

    def _gather(self, wire: Wire, spans: Sequence[Span], columns: range) -> Slot:
        lines = self._course.tracks[wire].lines
        target = self._wire(wire, columns)
        for slot, _, own in spans:
            if isinstance(slot, Wire) and (own, slot.size) == (columns, target.size):
                return slot
        self.ops.append(splice(lines, spans, columns, target))
        return target

    def _keep(self, wire: Wire, left: list[Span], right: Span) -> None:
        _, shift, steady, _ = self._course.tracks[wire]
        left = [span.within(range(steady.start)) for span in left]
        right = right.within(range(steady.stop - shift, right.columns.stop))
        is_whole = wire in self._wholes
        spans = self._keep_whole(wire, left, right) if is_whole else self._keep_past(wire, right)
        rest = range(steady.start, right.columns.stop)
        later = (span.later(self._lead * shift).within(rest) for span in spans)
        self._now[wire], self._ahead[wire] = spans, [*left, *later]

    def _keep_past(self, wire: Wire, right: Span) -> list[Span]:
        lines, shift, steady, _ = self._course.tracks[wire]
        oldest = self._tails[wire]
        if self._heads[wire] > steady.start:
            oldest = min(oldest, steady.start + self._lead * shift)
        spans = [right]
        if old := range(oldest, right.columns.start):
            past, then = self._store("past", wire, len(old)), range(oldest + shift, steady.stop)
            spans.insert(0, span_of(past, old))
            self.kept[wire] = span_of(past, then)
            self._updates.append(splice(lines, spans, then, past))
        return spans

    def _keep_whole(self, wire: Wire, left: list[Span], right: Span) -> list[Span]:
        lines, shift, steady, _ = self._course.tracks[wire]
        whole = span_of(self._store("window", wire, lines.length), range(lines.length))
        old = whole.later(shift).within(range(steady.start, right.columns.start))
        if waiting := self._lead * steady.start:
            queue = span_of(self._store("queue", wire, waiting), range(waiting))
            arrived, moved = left[0].later(-waiting), range(steady.start, waiting + steady.start)
            self._updates.append(splice(lines, [queue, arrived], moved, queue.slot))
            left = [queue.within(range(steady.start))]
        self.ops.append(splice(lines, [*left, old, right], whole.columns, whole.slot))
        self.kept[wire] = whole
        return [whole]

    def _wire(self, like: Wire, columns: range) -> Wire:
        outer, _, inner = self._course.tracks[like].lines
        name = f"columns {columns.start} to {columns.stop - 1} of {like.name}"
        return Wire(name, (outer, len(columns), inner), like.format, like.layer, written=True)

    def _store(self, what: str, like: Wire, columns: int) -> Stored:
        shape = self._wire(like, range(columns)).shape
        self.stored.append(Stored(f"{what} of {like.name}", shape, like.format, role=ROLE))
        return self.stored[-1]
