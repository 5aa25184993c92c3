"""Drops what nothing reads, so that layers may record all that backward might want."""

from dataclasses import replace

from packgrad.graph.graph import Graph
from packgrad.graph.slots import Wire, wires_among


def drop_dead_ops(graph: Graph) -> Graph:
    """Keeps the ops that a stored tensor or an output depends on."""
    wanted = set(wires_among(graph.outputs.values()))
    kept = []
    for op in reversed(graph.ops):
        if not isinstance(op.target, Wire) or op.target in wanted:
            wanted.update(wires_among(op.operands))
            kept.append(op)
    return replace(graph, ops=kept[::-1])
