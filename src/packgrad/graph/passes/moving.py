"""Spares a copy that only moves values, if the kernels next to it can move them as they work."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from packgrad.core.kernels.moves import Movement
from packgrad.core.op import Op, in_int8
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Wire, wires_among

#: What becomes of some ops. None drops one.
Changes = Mapping[Op, Op | None]


def move_in_readers(graph: Graph) -> Graph:
    """A move goes if all its readers can take its source, as convolutions can for padding."""
    return _spare_moves(graph, _into_readers)


def move_in_writers(graph: Graph) -> Graph:
    """A move goes if the op before it can write its result, as a convolution can for a slice."""
    return _spare_moves(graph, _into_writer)


def _spare_moves(graph: Graph, merge: Callable[[Graph, Op, Movement], Changes]) -> Graph:
    # From the back, since a merged op may then merge with the move before it.
    for time in reversed(range(len(graph.ops))):
        op = graph.ops[time]
        kernel = op.twin_of or op.kernel
        if kernel and kernel.movement and len(op.operands) == 1 and not op.integer:
            changes = merge(graph, op, kernel.movement)
            graph = replace(graph, ops=[new for old in graph.ops if (new := changes.get(old, old))])
    return graph


def _into_readers(graph: Graph, move: Op, movement: Movement) -> Changes:
    source, moved = move.operands[0], move.target
    if not isinstance(moved, Wire) or source.format != moved.format or not _can_go(moved, graph):
        return {}
    changes: dict[Op, Op | None] = {move: None}
    for op in _readers(moved, graph):
        index, *others = (i for i, slot in enumerate(op.operands) if moved in wires_among([slot]))
        kernel = op.twin_of or op.kernel
        merged = kernel and kernel.after_move(index, movement)
        if merged is None or others or op.integer:
            return {}
        operands = (*op.operands[:index], source, *op.operands[index + 1 :])
        changed = replace(op, kernel=merged, operands=operands, twin_of=None)
        changes[op] = in_int8(changed) if op.twin_of else changed
    return changes


def _into_writer(graph: Graph, move: Op, movement: Movement) -> Changes:
    source = move.operands[0]
    if not isinstance(source, Wire) or not _can_go(source := source.owner, graph):
        return {}
    writer = next((op for op in graph.ops if op.target is source), None)
    if not writer or not writer.kernel or writer.integer or _readers(source, graph) != [move]:
        return {}
    rounds_twice = source.format.quantized and source.format != move.target.format
    if rounds_twice or not (merged := (writer.twin_of or writer.kernel).then_move(movement)):
        return {}
    both = replace(move, kernel=merged, operands=writer.operands, owner=writer.owner, twin_of=None)
    both = in_int8(both) if writer.twin_of else both
    # A float kernel that moves would need such a wire whole in float.
    stages = not both.twin_of and any(w.format.quantized for w in wires_among(both.operands))
    return {} if stages else {move: None, writer: both}


def _readers(wire: Wire, graph: Graph) -> list[Op]:
    return [op for op in graph.ops if wire in wires_among(op.operands)]


def _can_go(wire: Wire, graph: Graph) -> bool:
    """Whether only ops read it, and it rounds each value by itself, wherever that lies."""
    is_plain = not wire.format.quantized or wire.format.grid is not None
    return is_plain and wire.per_sample and wire not in wires_among(graph.outputs.values())
