"""What holds for every graph, before and after each pass. The tests check it."""

from packgrad.graph.graph import Graph
from packgrad.graph.passes.in_place import overwritable, overwritable_by_tiles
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
                allowed = overwritable(op) + overwritable_by_tiles(op)
                assert donor in allowed, f"{target.name} cannot overwrite {donor.name}"
                readable.remove(donor)
            readable.add(target)
            written.add(target)
    for wire in wires_among(graph.outputs.values()):
        assert wire in readable, f"the output {wire.name} holds no value at the end"
    last_reads = graph.last_reads()
    for pipeline in graph.pipelines:
        results = wires_among(graph.ops[time].target for time in pipeline.times)
        assert not graph.donors.keys() & results, "an op of a pipeline overwrites its operand"
        for wire in pipeline.line_buffers:
            assert wire in results, f"{wire.name} has a line buffer, but is written whole"
            assert last_reads[wire] in pipeline.times, f"{wire.name} has a line buffer, but is kept"
    of_step: set[Wire] = set()  # a prediction may overwrite the arena before a step
    for op in graph.update:
        for wire in wires_among(op.operands):
            assert wire in of_step, f"{op.owner} reads {wire.name}, which holds no value in a step"
        for wire in wires_among([op.target]):
            assert wire not in written | of_step, f"{wire.name} is written twice"
            assert not wire.per_sample, f"{wire.name} belongs to a sample, but a step has none"
            of_step.add(wire)
    assert graph.squares in {None, *of_step}, "no op of the step sums the squares"
    held = graph.held()
    for op in (*graph.ops, *graph.update):
        for slot in (*op.operands, op.target):
            if isinstance(slot, Stored):
                assert held.get(slot.name) is slot, f"{slot.name} is not stored"
