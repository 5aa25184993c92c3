"""The graphs that train a model, and that trace a sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from packgrad.core.op import Op
from packgrad.graph.graph import Graph
from packgrad.graph.passes.updating import update_in_backward
from packgrad.graph.slots import Wire
from packgrad.graph.tape import Recording
from packgrad.model.graphs import Draft, Entry, Network
from packgrad.model.losses import Loss
from packgrad.training.optimizers import Optimizer


def training_graph(
    model: Network,
    loss: Loss,
    optimizer: Optimizer,
    samples: int,
    first_step: Callable[[str], int] = lambda key: 0,
    online: bool = False,
    entry: Entry | None = None,
) -> Graph:
    """`first_step` gives the steps that were taken before a parameter began to train."""
    draft = Draft(model, Recording(True, samples, optimizer.clip is not None, online))
    draft.whole(loss, entry)
    stored = draft.recording.stored
    gradients = [slot for slot in stored.values() if slot.role == "grads"]
    parameters = [stored[gradient.name.removesuffix(".grad")] for gradient in gradients]
    rule = optimizer.guard(parameters, online, loss.needs_classes or loss.is_binary)
    if rule.of_classes:
        draft.measure_error()
    if online:
        mean = optimizer.online_mean(1 / loss.mean_size(model.output_shape))
        return update_in_backward(
            replace(draft.graph(draft.recording.late_ops), guard=rule),
            lambda p, gradient: optimizer.record_online(p, gradient, mean, first_step(p.name)),
        )
    checks: list[Op] = []
    writes = draft.sum_weights()
    # The squares scale the step, so their order would show in codes that are otherwise exact.
    is_float = all(op.arithmetic == "float32" for op in draft.recording.ops)
    measuring, squares = optimizer.record_squares(gradients, any_order=is_float)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        update = optimizer.record(parameter, gradient, first_step(parameter.name))
        stored.update({slot.name: slot for slot in update.state})
        checks += update.checks
        writes += [*update.writes, Op(None, (), gradient, owner=f"zeroing {gradient.name}")]
    # Every check comes before the first write, so a step that fails has changed nothing.
    graph = draft.graph(draft.recording.late_ops, measuring + checks + writes)
    return replace(graph, guard=rule, squares=squares)


def tracing_graph(model: Network, loss: Loss, online: bool = False) -> Graph:
    """One training sample with every probe kept."""
    draft = Draft(model, Recording(True, online=online))
    draft.whole(loss)
    probes = draft.recording.probes
    draft.outputs |= {name: slot for name, slot in probes.items() if isinstance(slot, Wire)}
    return draft.graph()
