"""The tables of runtime/tape.h that describe tiles and pipelines."""

from __future__ import annotations

from packgrad.core.slot import Slot
from packgrad.export import c_text
from packgrad.graph.planning.plan import Plan, Task
from packgrad.graph.slots import wires_among
from packgrad.graph.tiling import Planes, TiledSchedule, Tiling

_UNTILED = c_text.row(0, 0, 0, 0, 0)


class TileTables:
    def __init__(self) -> None:
        self._tilings: list[str] = []
        self._planes: list[str] = []

    def index(self, plan: Plan, task: Task) -> int | str:
        """The place of the task's `pg_tiling`, if it has one."""
        op, schedule, scratch = task
        if not isinstance(schedule, TiledSchedule):
            return "PG_NONE"
        tiling, turns = schedule.tiling, (0, 0, 0)
        for pipeline in plan.graph.pipelines:
            for time, pace in zip(pipeline.times, pipeline.paces, strict=True):
                if plan.tasks[time] is task:
                    turns = (len(pipeline.paces), pipeline.rounds, pace.delay)
        self._planes.append(_planes_row(plan, tiling, op.target, tiling.result))
        result = scratch["tile"].offset if "tile" in scratch else "PG_NONE"
        flags = map(int, (tiling.backwards, tiling.result is None, tiling.member is None))
        lines = c_text.row(*tiling.axis)[:-1], tiling.lines, schedule.tile
        self._tilings.append(c_text.row(*lines, len(self._planes), result, *turns, *flags))
        for index, slot in enumerate(op.operands):
            self._planes.append(_planes_row(plan, tiling, slot, tiling.operands.get(index)))
        return len(self._tilings) - 1

    def source(self) -> str:
        # C has no empty arrays.
        tilings = c_text.table("pg_tiling pg_tilings", self._tilings or ["{.lines = 0},"])
        planes = c_text.table("pg_planes pg_tiled_planes", self._planes or [_UNTILED] * 2)
        return f"#define PG_TILED {int(bool(self._tilings))}\n{tilings}\n{planes}"


def _planes_row(plan: Plan, tiling: Tiling, slot: Slot, planes: Planes | None) -> str:
    if planes is None:
        return _UNTILED
    buffer = plan.line_buffers.get(wires_among([slot])[0])
    held = buffer.shape[1] if buffer else tiling.plane(planes)
    return c_text.row(planes.number, planes.width, held, int(planes.side), planes.bits)
