"""Ops in order, and the slots that they use: what passes rewrite and plans are made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packgrad.core.op import Op
from packgrad.graph.slots import Slot, Stored, Wire, wires_among


@dataclass(frozen=True)
class Graph:
    #: The ops for each micro-batch, and those for each step.
    ops: Sequence[Op]
    update: Sequence[Op]
    stored: Mapping[str, Stored]
    #: Wires that are filled before the ops, and wires that are read after them.
    inputs: Mapping[str, Wire]
    outputs: Mapping[str, Wire]
    #: What reports call each layer, by its path.
    names: Mapping[str, str] = field(default_factory=dict)
    samples: int = 1
    #: What a trace reports, in execution order.
    probes: Mapping[str, Slot] = field(default_factory=dict)
    #: For a wire that is written over one of its operands, that operand.
    donors: Mapping[Wire, Wire] = field(default_factory=dict)

    @property
    def stored_bytes(self) -> int:
        return sum(slot.nbytes for slot in self.stored.values())

    def written(self) -> set[Stored]:
        """A stored tensor that is not among these can stay in flash."""
        return {op.target for op in (*self.ops, *self.update) if isinstance(op.target, Stored)}

    def last_reads(self) -> dict[Wire, int]:
        """When each wire is read for the last time. Outputs are read after the last op."""
        times = {w: time for time, op in enumerate(self.ops) for w in wires_among(op.operands)}
        return times | dict.fromkeys(wires_among(self.outputs.values()), len(self.ops))
