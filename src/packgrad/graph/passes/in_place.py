"""Lets a result take over the memory of an operand that nothing reads afterwards."""

from dataclasses import replace

from packgrad.core.op import Op
from packgrad.core.slot import Slot
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Wire, wires_among
from packgrad.graph.tiling import tiling_of


def work_in_place(graph: Graph) -> Graph:
    last_reads, donors = graph.last_reads(), {}
    for time, op in enumerate(graph.ops):
        dying = [wire for wire in overwritable(op) if last_reads[wire] == time]
        if dying and isinstance(op.target, Wire):
            donors[op.target] = dying[0]
    return replace(graph, donors=donors)


def overwritable(op: Op) -> list[Wire]:
    """The operands that the kernel lets its result share, and that are laid out as that is."""
    allowed, target = op.kernel.in_place if op.kernel else (), op.target
    needed_whole = wires_among(slot for i, slot in enumerate(op.operands) if i not in allowed)
    return [
        wire
        for wire in wires_among(op.operands)
        if wire not in needed_whole and _is_laid_out_like(wire, target)
    ]


def overwritable_by_tiles(op: Op) -> list[Wire]:
    """Those that the result can replace line by line, since each tile is gathered first."""
    tiling = tiling_of(op)
    if tiling is None or tiling.result is None or op.target.format.group or op.target.opaque:
        return []
    if tiling.axis.stride > 1 or tiling.axis.size != tiling.axis.out:
        return []
    wires = wires_among(op.operands[index] for index in tiling.operands)
    matching = (
        wire
        for wire, planes in zip(wires, tiling.operands.values(), strict=True)
        if planes.number == tiling.result.number and not wire.opaque
    )
    return [wire for wire in matching if _is_laid_out_like(wire, op.target)]


def _is_laid_out_like(wire: Wire, target: Slot) -> bool:
    alike = wire.format == target.format or bool(wire.format.grid and target.format.grid)
    return alike and (wire.size, wire.per_sample) == (target.size, target.per_sample)
