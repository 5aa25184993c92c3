"""What holds for every graph, before and after each pass. The tests check it."""

from packgrad.graph.graph import Graph
from packgrad.graph.passes.in_place import overwritable
from packgrad.graph.slots import Stored, Wire, wires_among


def verify(graph: Graph) -> None:
    """Raises `AssertionError` if the graph cannot be planned and run as it stands."""
    readable, written = set(graph.inputs.values()), set(graph.inputs.values())
    for op in graph.ops:
        for wire in wires_among(op.operands):
            assert wire in readable, f"{op.owner} reads {wire.name}, which holds no value then"
        if isinstance(target := op.target, Wire):
            assert target not in written, f"{target.name} is written twice"
            assert target.base is None, f"{target.name} is written, but is only a view"
            if (donor := graph.donors.get(target)) is not None:
                assert donor in overwritable(op), f"{target.name} cannot overwrite {donor.name}"
                readable.remove(donor)
            readable.add(target)
            written.add(target)
    for wire in wires_among(graph.outputs.values()):
        assert wire in readable, f"the output {wire.name} holds no value at the end"
    for op in graph.update:
        assert not wires_among([*op.operands, op.target]), f"{op.owner} uses a wire in a step"
    for op in (*graph.ops, *graph.update):
        for slot in (*op.operands, op.target):
            if isinstance(slot, Stored):
                assert graph.stored.get(slot.name) is slot, f"{slot.name} is not stored"
