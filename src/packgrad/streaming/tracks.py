"""Follows time through a graph: which columns of which wires a hop leaves valid."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from packgrad.core.op import Op
from packgrad.core.sliding import Lines, Slide
from packgrad.graph.slots import Wire


class Track(NamedTuple):
    """After a hop, column j holds what column j + `shift` held, if both are `steady`.

    The columns on either side of those depend on padding, and so on where the window lies.
    """

    lines: Lines
    shift: int
    steady: range
    #: The rows of the input from one column to the next.
    period: int = 1


class Obstacle(NamedTuple):
    """Why an op is computed whole at every hop."""

    op: Op
    reason: str
    #: If the hop is at fault, what it would have to be a multiple of.
    period: int = 0


@dataclass
class Course:
    """The ops that can be computed a few columns at a time, in order, and their wires."""

    tracks: dict[Wire, Track]
    slides: dict[Op, Slide] = field(default_factory=dict)
    #: Of the ops that read only such wires, the others.
    obstacles: list[Obstacle] = field(default_factory=list)


def timed_operands(op: Op) -> dict[int, Wire]:
    """By index, the wires that belong to a sample."""
    return {i: s.owner for i, s in enumerate(op.operands) if isinstance(s, Wire) and s.per_sample}


def follow(
    ops: Iterable[Op], source: Wire, track: Track, admits: Callable[[Op, Slide], bool]
) -> Course:
    course = Course({source: track})
    for op in ops:
        wires = timed_operands(op)
        if not wires or not all(wire in course.tracks for wire in wires.values()):
            continue
        found = _through(op, {index: course.tracks[wire] for index, wire in wires.items()})
        if isinstance(found, Obstacle):
            course.obstacles.append(found)
        elif admits(op, found[0]):
            assert isinstance(op.target, Wire)
            course.slides[op], course.tracks[op.target] = found
    return course


def _through(op: Op, tracks: Mapping[int, Track]) -> tuple[Slide, Track] | Obstacle:
    kernel, target, first = op.twin_of or op.kernel, op.target, next(iter(tracks.values()))
    in_step = len({(track.lines.length, track.shift) for track in tracks.values()}) == 1
    is_wire = isinstance(target, Wire) and target.per_sample and not target.opaque
    lines = {index: track.lines for index, track in tracks.items()}
    can_ask = kernel and kernel.repeatable and in_step and is_wire
    if not (slide := kernel.over_time(lines) if kernel and can_ask else None):
        return Obstacle(op, "it takes the whole window")
    if op.integer or (target.format.quantized and not target.format.grid):
        return Obstacle(op, "its scales change with the window, unlike those of int8 or float32")

    axis, period = slide.axis, first.period * slide.axis.stride
    start = max(track.steady.start for track in tracks.values())
    stop = min(track.steady.stop for track in tracks.values())
    # The columns at the start count as one piece, which has to read something.
    unsteady = max(math.ceil((start + axis.pad) / axis.stride), 0) + (axis.pad >= axis.span)
    steady = range(unsteady, min((stop + axis.pad - axis.span) // axis.stride + 1, axis.out))
    shift, rest = divmod(first.shift, axis.stride)
    if len(steady) < 2:
        return Obstacle(op, "it takes the whole window")
    if len(steady) <= shift:
        return Obstacle(op, "the hop is so long that none of its columns stays valid")
    if rest:
        return Obstacle(op, "its stride does not divide the hop", period)
    return slide, Track(slide.result, shift, steady, period)
