"""Runs a plan on the caller's samples."""

from __future__ import annotations

from collections.abc import Mapping

from packgrad.core import Tensor
from packgrad.core.loop import Counters, Loop
from packgrad.core.program import Program
from packgrad.graph.plan import Binding, Plan


def fresh_tensors(plan: Plan, have: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A tensor for every stored slot of `plan`: the one in `have` if it fits, or else zeros."""
    tensors = {}
    for name, slot in plan.graph.stored.items():
        old = have.get(name)
        fits = old is not None and (old.shape, old.format) == (slot.shape, slot.format)
        tensors[name] = old if old is not None and fits else Tensor.zeros(slot.shape, slot.format)
    return tensors


def loop_for(binding: Binding, counters: Counters, mean_size: int = 1) -> Loop:
    """The loop that feeds a bound plan. The mean factor is 1 / (samples * mean_size)."""
    graph = binding.plan.graph
    x, targets, outputs, losses = (
        binding.rows(wires[name]) if name in wires else None
        for wires, name in (
            (graph.inputs, "x"),
            (graph.inputs, "target"),
            (graph.outputs, "y"),
            (graph.outputs, "loss"),
        )
    )
    assert x is not None
    passes, update = Program(binding.passes), Program(binding.update)
    return Loop(passes, update, counters, x, targets, outputs, losses, mean_size)
