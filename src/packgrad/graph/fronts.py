"""Cuts a training graph where its frozen front ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from packgrad.core.guard import GuardRule
from packgrad.core.op import Op
from packgrad.graph.folds import watched_slots
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Wire, wires_among


class Halves(NamedTuple):
    """The output "y" of `front` is the input "x" of `head`: one wire, in its stored format."""

    front: Graph
    head: Graph


def cut_at_front(graph: Graph) -> Halves | None:
    """The frozen front and all that follows it, or None if no layer's op is in such a front.

    The front is the longest run of first ops that always make the same bytes of the same sample,
    and leave only one wire to the rest. Both halves keep the graph's ops and slots, and so its
    noise. The graph may have been rewritten by the passes, but must not have pipelines.
    """
    assert not graph.pipelines
    last_reads, sample = graph.last_reads(), graph.inputs["x"]
    changing, known = graph.written(), [sample]
    length, border = 0, sample
    for count, op in enumerate(graph.ops, 1):
        reads_fixed = changing.isdisjoint(op.operands) and set(wires_among(op.operands)) <= {*known}
        if not (isinstance(op.target, Wire) and reads_fixed and _is_repeatable(op)):
            break
        known = [wire for wire in (*known, op.target) if last_reads.get(wire, -1) >= count]
        if len(known) == 1 and known[0].per_sample and not known[0].opaque:
            length, border = count, known[0]
    if border.layer == sample.layer:
        return None
    front = _part(graph, graph.ops[:length], (), {"x": sample}, {"y": border})
    inputs, outputs = {**graph.inputs, "x": border}, dict(graph.outputs)
    head = _part(graph, graph.ops[length:], graph.update, inputs, outputs)
    return Halves(replace(front, guard=GuardRule(), squares=None, batch_weight=None), head)


def _is_repeatable(op: Op) -> bool:
    """Whether it draws no noise, and keeps the samples of a micro-batch apart."""
    rounds_by_noise = op.rounding == "stochastic" and op.target.format.quantized
    stages_by_noise = op.staging_rounding == "stochastic" and op.integer
    mixes = not op.target.per_sample and any(slot.per_sample for slot in op.operands)
    noisy = rounds_by_noise or stages_by_noise
    return op.kernel is not None and op.kernel.repeatable and not (noisy or mixes)


def _part(
    graph: Graph,
    ops: Sequence[Op],
    update: Sequence[Op],
    inputs: dict[str, Wire],
    outputs: dict[str, Wire],
) -> Graph:
    """These ops, with what the graph holds for them."""
    targets = {op.target for op in (*ops, *update)}
    used = targets | {slot for op in (*ops, *update) for slot in op.operands}
    folded = [each for each in graph.folded if each.weight in used]
    used.update(watched_slots(folded))
    return replace(
        graph,
        ops=ops,
        update=update,
        inputs=inputs,
        outputs=outputs,
        stored={name: slot for name, slot in graph.stored.items() if slot in used},
        probes={name: slot for name, slot in graph.probes.items() if slot in used},
        donors={wire: donor for wire, donor in graph.donors.items() if wire in targets},
        remade=[wire for wire in graph.remade if wire in targets],
        folds=[fold for fold in graph.folds if {fold.rows.y, fold.y} <= targets],
        folded=folded,
    )
