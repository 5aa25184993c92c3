"""Gradients, truncation, tracing and the memory plan, inside and across branches."""

import itertools

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import parity
from packgrad.core.errors import ArgumentError, ShapeError
from packgrad.pytorch import to_torch
from packgrad.registry.layer import named_parameters, walk
from packgrad.testing import run_layer
from packgrad.training import trainer_state
from support.poison import PoisonedBinding
from support.trainers import grad_bytes, labelled, normal

SHAPE = (4, 10)


def conv(outputs=4, **args):
    return L.Conv1d(4, outputs, 3, padding=1, **args)


BLOCKS = {
    "plain": lambda: L.Residual([conv(), L.Tanh(), conv()]),
    "projection": lambda: L.Residual([conv(), L.GELU(), conv(6, stride=2)], L.Conv1d(4, 6, 1, 2)),
    "nested": lambda: L.Residual([L.Residual(conv()), L.Tanh()], L.Residual(L.Sigmoid(), conv())),
    "in place first": lambda: L.Residual([L.ReLU(inplace=True), conv()], L.LeakyReLU(0.5)),
    "views only": lambda: L.Residual(L.Flatten(), L.Flatten()),
    "empty": lambda: L.Residual([]),
    "norm": lambda: L.Residual([conv(), L.BatchNorm1d(4, statistics="running"), L.Dropout(0.3)]),
}
PRECISIONS = {
    "float": {},
    "integer": {"weights": "sym:8", "arithmetic": "sym_int32", "wires": "sym_int32:12"},
    "packed": {"wires": "asym:10/16", "saved": "sym:8", "grads": "sym:8/16"},
}
each_block = pytest.mark.parametrize("block", BLOCKS)
each_precision = pytest.mark.parametrize("precision", PRECISIONS)


def model_of(block, precision="float"):
    """The block is layer 1."""
    body = pg.Sequential(conv(), BLOCKS[block](), L.Flatten(), input_shape=SHAPE)
    model = pg.Sequential(*body, L.Linear(*body.output_shape, 3), input_shape=SHAPE)
    return model.set_precision(**PRECISIONS[precision])


def after_backward(model):
    trainer = pg.Trainer(model, pg.SGD(0.1), micro_batch=2)
    trainer.backward(*labelled(5, SHAPE))
    return trainer


def freezings(model):
    """Sets each choice of layers that train in turn, and yields the keys of their parameters."""
    paths = [path for path, layer in walk(model.layers) if layer.parameters()][:-1]
    for count in range(len(paths) + 1):
        for chosen in itertools.combinations(paths, count):
            keys = [f"{path}.{name}" for path in (*chosen, "3") for name in ("weight", "bias")]
            model.freeze().unfreeze(*keys)
            yield keys


@pytest.mark.parametrize("block", [block for block in BLOCKS if block != "norm"])
def test_gradients_are_those_of_torch(block):
    torch = pytest.importorskip("torch")
    model, (x, y) = model_of(block), labelled(5, SHAPE)
    module = to_torch(model).double()
    scores = module(torch.tensor(x).double())
    torch.nn.functional.cross_entropy(scores, torch.tensor(y), reduction="sum").backward()
    np.testing.assert_allclose(model.predict(x), scores.detach(), 0, 1e-5)
    grads = after_backward(model).grads()
    assert grads.keys() == dict(module.named_parameters()).keys()
    for key, gradient in grads.items():
        np.testing.assert_allclose(gradient.numpy(), module.get_parameter(key).grad, 0, 1e-5)


@pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])
@pytest.mark.parametrize("wires", ["float32", "sym_int32:12", "sym:4", "asym:8/16"])
def test_branches_of_different_scales_add_with_one_rounding(arithmetic, wires):
    body, layer = L.LeakyReLU(30), L.Residual(L.LeakyReLU(30))
    for part in (body, layer):
        part.set_precision(arithmetic=arithmetic, wires=wires)
    x, dy = (pg.quantize(normal(1, *SHAPE, seed=seed), wires) for seed in range(2))
    branch, results = run_layer(body, x, dy), run_layer(layer, x, dy)
    for key, skipped in (("y", x), ("dx", dy)):
        expected, result = branch[key].numpy() + skipped.numpy(), results[key]
        # Integer arithmetic first stages on 12 bits what has no single scale.
        staged = arithmetic != "float32" and wires in ("float32", "asym:8/16")
        allowed = np.abs(expected).max() * (1 / 2047 if staged else 1e-6)
        allowed += result.scale.max() / 2 * result.format.quantized
        np.testing.assert_allclose(result.numpy(), expected, 0, allowed, err_msg=key)


@each_block
@each_precision
def test_no_choice_of_frozen_layers_changes_another_gradient(block, precision):
    model = model_of(block, precision)
    whole = after_backward(model)
    values, stored = whole.grads(), grad_bytes(whole)
    for keys in freezings(model):
        trainer = after_backward(model)
        if trainer.plan.graph.folded:  # which rounds the forward pass in another way
            for key in keys:
                np.testing.assert_allclose(trainer.grads()[key], values[key], 0, 2e-6)
        else:
            assert grad_bytes(trainer) == {key: stored[key] for key in keys}


@each_block
def test_parity_with_torch_holds_for_any_choice_of_frozen_layers(block):
    pytest.importorskip("torch")
    model = model_of(block)
    for keys in freezings(model):
        report = parity.compare_with_twin(model, *labelled(1, SHAPE))
        assert report.ok, (keys, str(report))


@each_block
@each_precision
def test_a_trace_is_near_its_float_twin_and_in_the_order_of_the_report(block, precision):
    model, (x, y) = model_of(block, precision), labelled(20, SHAPE)
    # The sample that keeps furthest from a rectifier's kink, which rounding could cross.
    best = np.abs(model[:1].predict(x)).min((1, 2)).argmax()
    sample = x[[best]], y[[best]]
    report = parity.compare_with_twin(model, *sample, "float", rtol=0.03)
    assert report.ok, str(report)
    assert [row.name for row in report.rows] == list(pg.Trainer(model, pg.SGD(0)).trace(*sample))


@pytest.mark.parametrize("path", ["1.body.1", "1.shortcut.0"])
def test_the_parity_checker_names_a_layer_inside_a_branch(path):
    model = model_of("projection")
    dict(walk(model.layers))[path].set_precision(wires="sym:3")
    report = parity.compare_with_twin(model, *labelled(1, SHAPE), "float", rtol=0.01)
    assert report.first_divergence == f"{path}.fwd"


@pytest.mark.parametrize(
    ("path", "reached"),
    [
        ("1.body.2", {"1.body.2"}),
        ("1.body.0", {"1.body.2", "1.body.1", "1.body.0"}),
        ("1.shortcut.0", {"1.shortcut.0"}),
    ],
)
def test_backward_stops_inside_a_branch_and_skips_the_other(path, reached):
    trainer = pg.Trainer(model_of("projection").freeze().unfreeze(f"{path}.weight"), pg.SGD(0.1))
    trace = trainer.trace(*labelled(1, SHAPE))
    assert {key[:-6] for key in trace if key.endswith(".agrad")} == {"3", "2", "1", *reached}
    assert not {"1.dx", f"{path}.dx"} & {buffer.name for buffer in trainer.memory._buffers}


def test_frozen_blocks_take_flash_and_reuse_one_another_s_memory():
    def memory(depth):
        blocks = [BLOCKS["plain"]() for _ in range(depth)]
        model = pg.Sequential(*blocks, L.Flatten(), L.Linear(40, 3), input_shape=SHAPE)
        model[:-1].freeze()
        return pg.Trainer(model, pg.SGD(0.1)).memory

    # A block's input, two wires of its body, and the target.
    assert memory(2).activations == memory(6).activations == (3 * 40 + 3) * 4
    assert memory(6).flash == 6 * 2 * (4 * 4 * 3 + 4) * 4


@each_block
@each_precision
@pytest.mark.parametrize("frozen", [0, 1])
def test_branches_read_nothing_that_the_plan_has_given_up(block, precision, frozen, monkeypatch):
    def trained():
        model = model_of(block, precision)
        model[0].weight.trainable = model[0].bias.trainable = not frozen
        pg.Trainer(model, pg.SGD(0.1), micro_batch=2).fit(*labelled(5, SHAPE), batch_size=3)
        return [p.value.numpy().tobytes() for p in named_parameters(model.layers).values()]

    clean = trained()
    monkeypatch.setattr(trainer_state, "Binding", PoisonedBinding)
    assert trained() == clean


def test_branches_that_do_not_fit_are_refused():
    with pytest.raises(ShapeError, match=r"layer 0.*\(6, 10\).*\(4, 10\)"):
        pg.Sequential(L.Residual(conv(6)), input_shape=SHAPE)
    with pytest.raises(ShapeError, match=r"body\.1"):
        pg.Sequential(L.Residual([conv(6), conv()]), input_shape=SHAPE)
    with pytest.raises(ArgumentError, match="body must be a layer"):
        L.Residual(L.ReLU)
