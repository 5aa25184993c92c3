"""Keeps for backward the small thing that it makes of a wire, in place of the wire."""

from dataclasses import replace

from packgrad.core.op import Op
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Wire, wires_among


def save_early(graph: Graph) -> Graph:
    """Moves each op that shrinks one wire of the forward pass to where that pass is done with it.

    The forward pass ends with the op that writes the loss.
    """
    loss = graph.outputs.get("loss")
    turn = next((time for time, op in enumerate(graph.ops) if op.target is loss), len(graph.ops))
    times: list[float] = list(range(len(graph.ops)))
    done = dict.fromkeys(graph.inputs.values(), -0.5)
    # Where backward needs a wire whole anyway, the small thing would only be kept beside it.
    staying = (op for op in graph.ops[turn + 1 :] if not _shrinks_one_wire(op))
    kept = {wire for op in staying for wire in wires_among(op.operands)}
    for time, op in enumerate(graph.ops):
        sources = wires_among(op.operands)
        if time <= turn:
            done |= dict.fromkeys(wires_among([op.target]), time + 0.25)
            # An op that could overwrite the wire has to be its last reader.
            in_place = op.kernel is not None and op.kernel.in_place
            done |= dict.fromkeys(sources, time - 0.5 if in_place else time + 0.25)
        elif _shrinks_one_wire(op) and sources[0] in done and sources[0] not in kept:
            times[time] = done[sources[0]]
    order = sorted(range(len(times)), key=times.__getitem__)
    return replace(graph, ops=[graph.ops[time] for time in order])


def _shrinks_one_wire(op: Op) -> bool:
    match op.operands, op.target:
        case (Wire() as source,), Wire() as target:
            return target.sample_bytes < source.sample_bytes
    return False
