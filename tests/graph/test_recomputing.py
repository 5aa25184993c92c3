"""What the planner makes again, and what it never does."""

from dataclasses import replace

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core import numpy_kernel
from packgrad.core.kernels.elementwise import identity
from packgrad.core.op import Op
from packgrad.graph.passes.verifier import verify
from packgrad.graph.planning.memory import device_plan, ram_of
from packgrad.graph.planning.recomputing import _Lives
from packgrad.model.losses import LOSSES
from packgrad.registry import Layer
from packgrad.training.graphs import training_graph
from support.deep_models import DEEP_MODELS
from support.tiled_models import at_budgets


def graph_of(model):
    return training_graph(model, LOSSES["mse"], pg.SGD(0.1), 1)


def chain(depth, activation=L.ReLU):
    layers = [layer for _ in range(depth) for layer in (L.Linear(8, 8), activation())]
    return pg.Sequential(*layers, input_shape=(64, 8))


def repeated(plan):
    return [op for op in plan.graph.ops if op.target in plan.graph.remade]


@pytest.mark.parametrize("name", DEEP_MODELS)
@pytest.mark.slow
def test_every_budget_from_the_least_on_is_met(name):
    graph = graph_of(DEEP_MODELS[name][0]())
    least, usual = (ram_of(device_plan(graph, budget)) for budget in (0, None))
    for budget in np.linspace(least, usual, 3).astype(int).tolist():
        plan = device_plan(graph, budget)
        verify(plan.graph)
        assert ram_of(plan) <= budget


def test_a_looser_budget_repeats_fewer_ops():
    trainers = at_budgets(chain(12))
    least, halfway, usual = (t.memory.levers.get("recomputation", 0) for t in trainers)
    assert least > halfway > usual == 0
    assert f"recomputation {least}" in str(trainers[0].memory)
    assert "recomputation" not in str(trainers[-1].memory)


def test_a_chain_keeps_about_the_root_of_its_wires():
    graph, wire_bytes = graph_of(chain(25)), 64 * 8 * 4
    assert device_plan(graph, None).arena_bytes > 25 * wire_bytes
    assert device_plan(graph, 0).arena_bytes < 12 * wire_bytes


@numpy_kernel
def noisy(x, *, out):
    out[:] = x + np.random.default_rng().random()


class Noisy(Layer):
    def output_shape(self, shape):
        return shape

    def forward(self, tape, x, y):
        tape.write(noisy, [x], y)

    def backward(self, tape, x, y, dy, dx):
        tape.view(dy, dx)


def test_a_plugins_kernel_is_never_repeated():
    assert repeated(device_plan(graph_of(chain(9)), 0))
    assert not repeated(device_plan(graph_of(chain(9, Noisy)), 0))


def test_nothing_is_repeated_across_a_write_to_what_it_reads():
    graph = graph_of(chain(9))
    weight = next(op for op in repeated(device_plan(graph, 0)) if op.operands[1:]).operands[1]
    turn = [op.target for op in graph.ops].index(graph.outputs["loss"]) + 1
    writing = Op(identity, (graph.stored[f"{weight.name}.grad"],), weight)
    graph = replace(graph, ops=[*graph.ops[:turn], writing, *graph.ops[turn:]])
    ops = repeated(device_plan(graph, 0))
    assert ops
    assert all(weight not in op.operands for op in ops)


def test_the_stretches_that_are_weighed_grow_as_the_layers_do(monkeypatch):
    weighed, weigh = [], _Lives._rerun
    monkeypatch.setattr(_Lives, "_rerun", lambda *given: weighed.append(1) or weigh(*given))
    counts = []
    for depth in (20, 40):
        device_plan(graph_of(chain(depth)), 0)
        counts.append(len(weighed) - sum(counts))
    assert 0 < counts[1] < 2.5 * counts[0]
