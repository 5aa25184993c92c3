"""Lets a result take over the memory of an operand that nothing reads afterwards."""

from dataclasses import replace

from packgrad.core.op import Op
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Wire, wires_among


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
        if wire not in needed_whole
        and (wire.size, wire.format, wire.per_sample)
        == (target.size, target.format, target.per_sample)
    ]
