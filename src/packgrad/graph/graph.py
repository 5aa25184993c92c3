"""Ops in order, and the slots that they use: what passes rewrite and plans are made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packgrad.core.guard import GuardRule
from packgrad.core.op import Op
from packgrad.graph.folds import Fold, Folded, watched_slots
from packgrad.graph.pipelines import Pipeline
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
    #: The stretches of `ops` that take turns, in order.
    pipelines: Sequence[Pipeline] = ()
    #: The wires that are made a second time for backward, in place of being kept.
    remade: Sequence[Wire] = ()
    #: What bounds a step, and the wire in which the update's first ops sum the gradients' squares.
    guard: GuardRule = field(default_factory=GuardRule)
    squares: Wire | None = None
    #: What the layers allow to be folded, and what has been.
    folds: Sequence[Fold] = ()
    folded: Sequence[Folded] = ()
    #: The sum of the output "weight" over a batch. Its mean divides by this, and not by a count.
    batch_weight: Stored | None = None
    #: By name, other graphs that a device runs in the same arena, on the same stored tensors.
    companions: Mapping[str, Graph] = field(default_factory=dict)

    @property
    def takes_samples(self) -> bool:
        """Whether its input is the model's, and not something that was stored on the way."""
        return self.inputs["x"].name == "input"

    def held(self) -> dict[str, Stored]:
        """The tensors that a device holds: folded ones take the place of their sources."""
        read = {slot for op in self.ops for slot in op.operands}
        replaced = set(watched_slots(self.folded)) - read
        slots = [*self.stored.values(), *(slot for each in self.folded for slot in each.slots)]
        return {slot.name: slot for slot in slots if slot not in replaced}

    @property
    def host_bytes(self) -> int:
        """The workstation keeps the sources of folded tensors too, and a copy of each."""
        folded = (slot for each in self.folded for slot in each.slots)
        slots = (*self.stored.values(), *self.statistics(), *folded, *watched_slots(self.folded))
        return sum(slot.nbytes for slot in slots)

    @property
    def stored_bytes(self) -> int:
        """With the backups of the statistics."""
        return sum(slot.nbytes for slot in (*self.held().values(), *self.statistics()))

    def statistics(self) -> list[Stored]:
        """The weights that samples write. Each has a backup, to undo a failed batch."""
        targets = dict.fromkeys(op.target for op in self.ops if not op.steady)
        return [slot for slot in targets if isinstance(slot, Stored) and slot.role == "weights"]

    def trained(self) -> set[str]:
        """The names of the parameters that are updated."""
        targets = (op.target for op in (*self.ops, *self.update) if op.steady)
        return {slot.name for slot in targets if isinstance(slot, Stored)}

    def written(self) -> set[Stored]:
        """A stored tensor that is not among these can stay in flash."""
        targets = {op.target for op in (*self.ops, *self.update) if isinstance(op.target, Stored)}
        return targets | {slot for slot in self.stored.values() if slot.changes}

    def line_buffers(self) -> dict[Wire, Wire]:
        return {wire: held for s in self.pipelines for wire, held in s.line_buffers.items()}

    def last_reads(self) -> dict[Wire, int]:
        """When each wire is read for the last time. Outputs are read after the last op."""
        ops = enumerate((*self.ops, *self.update))
        times = {wire: time for time, op in ops for wire in wires_among(op.operands)}
        return times | dict.fromkeys(wires_among(self.outputs.values()), len(self.ops))
