"""Moves updates into backward, so that no gradient is stored.

It changes what is learned, so it is not among `PASSES`: an online trainer asks for it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from packgrad.core.kernels.elementwise import Add, identity
from packgrad.core.op import Op
from packgrad.core.slot import Slot
from packgrad.graph.graph import Graph
from packgrad.graph.slots import Stored, Wire


class OnlineUpdate(NamedTuple):
    state: Sequence[Stored]
    #: The ops that leave the parameter as it is, and those from its first write on.
    before: Sequence[Op]
    writes: Sequence[Op]


#: The update of a parameter, from the op that computes its gradient.
Rule = Callable[[Stored, Op], OnlineUpdate]


def update_in_backward(graph: Graph, rule: Rule) -> Graph:
    """A parameter is written as soon as its gradient is known and its old value is not needed."""
    gradients = dict.fromkeys(slot for slot in graph.stored.values() if slot.role == "grads")
    stored = {name: slot for name, slot in graph.stored.items() if slot.role != "grads"}
    last_reads = {slot: time for time, op in enumerate(graph.ops) for slot in op.operands}
    increments: dict[Slot, list[int]] = defaultdict(list)
    for time, op in enumerate(graph.ops):
        increments[op.target].append(time)
    # What takes the place of each op, and what follows that.
    places = [[] if op.target in gradients else [op] for op in graph.ops]
    writes: dict[int, list[Op]] = defaultdict(list)
    for gradient in gradients:
        parameter, times = stored[gradient.name.removesuffix(".grad")], increments[gradient]
        terms, total = _summed([graph.ops[time] for time in times], gradient)
        update = rule(parameter, total)
        stored |= {slot.name: slot for slot in update.state}
        times = times or [len(graph.ops) - 1]
        for time, ops in zip(times, terms, strict=False):
            places[time] += ops
        places[times[-1]] += update.before
        writes[max(times[-1], last_reads.get(parameter, 0))] += update.writes
    ops = [op for time, place in enumerate(places) for op in (*place, *writes[time])]
    probes = {name: slot for name, slot in graph.probes.items() if isinstance(slot, Wire)}
    return replace(graph, ops=ops, stored=stored, probes=probes)


def wire_for(gradient: Slot, name: str) -> Wire:
    """A float gradient that lasts only until its update."""
    assert isinstance(gradient, Stored)
    return Wire(f"{gradient.name}: {name}", gradient.shape, layer=gradient.layer, per_sample=False)


def _summed(increments: Sequence[Op], gradient: Stored) -> tuple[list[list[Op]], Op]:
    """The ops in place of each increment, and the one op that then gives their sum."""
    owner = f"the sum of {gradient.name}"
    # An increment that reads a parameter cannot wait, since that may be updated meanwhile.
    if len(increments) == 1 and not any(isinstance(s, Stored) for s in increments[0].operands):
        return [], increments[0]
    if not increments:
        zeros = wire_for(gradient, "zeros")
        return [[Op(None, (), zeros, owner=owner)]], Op(identity, (zeros,), gradient, owner=owner)
    terms: list[list[Op]] = []
    for index, op in enumerate(increments):
        term = wire_for(gradient, f"term {index}")
        ops = [replace(op, target=term, mode="write")]
        if terms:
            total = wire_for(gradient, f"sum {index}")
            ops.append(Op(Add(), (terms[-1][-1].target, term), total, owner=owner))
        terms.append(ops)
    return terms, Op(identity, (terms[-1][-1].target,), gradient, owner=owner)
