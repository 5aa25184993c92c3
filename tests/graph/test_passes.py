"""What each pass does, and that the verifier sees a graph that cannot run."""

from dataclasses import replace

import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.graph.passes import drop_dead_ops, rewritten, save_early
from packgrad.graph.passes.verifier import verify
from packgrad.model.losses import LOSSES
from packgrad.training.graphs import training_graph


def recorded(frozen=0, **precision):
    layers = [L.Linear(64, 64), L.ReLU(), L.LayerNorm(64), L.Linear(64, 2)]
    model = pg.Sequential(*layers, input_shape=(64,)).set_precision(**precision)
    model[:frozen].freeze()
    return training_graph(model, LOSSES["mse"], pg.SGD(0.1), 1)


def targets(graph):
    return [op.target.name for op in graph.ops]


def test_a_mask_below_the_cut_is_dropped():
    assert "1: mask" in targets(recorded(frozen=1))
    assert "1: mask" not in targets(drop_dead_ops(recorded(frozen=1)))
    assert "1: mask" in targets(drop_dead_ops(recorded()))


def test_a_saved_copy_is_made_in_the_forward_pass_unless_it_is_larger():
    order = targets(save_early(recorded(saved="sym:4")))
    assert order[:2] == ["0.fwd", "0: saved input"]
    order = targets(save_early(recorded(wires="sym:4", saved="sym:8")))
    assert order.index("3: saved input") > order.index("loss")


def test_only_an_operand_that_dies_is_overwritten():
    donors = {wire.name: donor.name for wire, donor in rewritten(recorded()).donors.items()}
    assert donors["1.fwd"] == "0.fwd"
    assert "2.fwd" not in donors  # backward reads the norm's input


def overwriting_too_early(graph):
    wires = {op.target.name: op.target for op in graph.ops}
    return replace(graph, donors={wires["2.fwd"]: wires["1.fwd"]})


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda graph: replace(graph, ops=graph.ops[1:]), "reads 0.fwd"),
        (lambda graph: replace(graph, ops=[graph.ops[0], *graph.ops]), "written twice"),
        (lambda graph: replace(graph, ops=graph.ops[:1]), "output loss"),
        (lambda graph: replace(graph, update=graph.ops[:1]), "holds no value in a step"),
        (lambda graph: replace(graph, stored={}), "0.weight is not stored"),
        (overwriting_too_early, "reads 1.fwd"),
    ],
)
def test_the_verifier_names_what_is_wrong(spoil, complaint):
    with pytest.raises(AssertionError, match=complaint):
        verify(spoil(recorded()))
