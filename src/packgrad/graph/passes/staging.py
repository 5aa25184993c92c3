"""Lets the funnel stage a sample that the caller does not hold as floats in the model's order."""

from dataclasses import replace
from typing import NamedTuple

from packgrad.core import Format
from packgrad.core.counterparts import BuiltIn
from packgrad.core.op import conversion
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Wire, wires_among


class StagedSample(NamedTuple):
    #: Of a reading, where the arena holds it.
    bits: int
    #: Whether the start of the arena has room for the readings, until they have been read.
    in_arena: bool


def only_taken_in(wire: Wire, graph: Graph) -> bool:
    """Whether one op alone reads the wire, and has no use for a float copy of it.

    That op moves its values, gives as many packed ones, or reads it piece by piece.
    """
    readers = [op for op in graph.ops if wire in wires_among(op.operands)]
    if len(readers) != 1 or wire.format.quantized or wire in wires_among(graph.outputs.values()):
        return False
    kernel, result = readers[0].kernel, readers[0].target
    function = kernel.c_counterpart if kernel else None
    if isinstance(function, BuiltIn) and function.peepholes and function.peepholes.takes_sample:
        return True
    return bool(kernel and kernel.movement) or (result.format.packed and result.size == wire.size)


def stage_sample(graph: Graph, bits: int) -> Graph:
    """Makes readings the input. They fill the float sample, unless that is only taken in."""
    x = graph.inputs["x"]
    # With a group, even integer arithmetic takes them as values, as it does floats.
    format = Format(f"sym:{bits}/{-(-x.size // 8) * 8}")
    readings = replace(x, name="readings", format=format)
    if only_taken_in(x, graph):
        ops = [
            replace(
                op, operands=tuple(readings if wires_among([s]) == [x] else s for s in operands)
            )
            if x in wires_among(operands := op.operands)
            else op
            for op in graph.ops
        ]
    else:
        ops = [replace(conversion(readings, x), owner="the input"), *graph.ops]
    return replace(graph, ops=ops, inputs={**graph.inputs, "x": readings})
