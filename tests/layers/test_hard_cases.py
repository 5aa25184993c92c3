"""Values and sizes at which a direct use of the formulas goes wrong."""

import threading

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers
from packgrad.graph.planning.plan import Plan
from packgrad.model.losses import LOSSES
from packgrad.testing import run_layer
from packgrad.training.graphs import training_graph

INTEGER = {"arithmetic": "sym_int32", "wires": "sym_int32:12"}


def model_of(*chain, input_shape, state, **precision):
    model = pg.Sequential(*chain, input_shape=input_shape).set_precision(**precision)
    model.load_state_dict(
        {key: np.broadcast_to(state[key], old.shape) for key, old in model.state_dict().items()}
    )
    return model


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: layers.Linear(4, 2), (4,)),
        (lambda: layers.Conv1d(2, 2, 2), (2, 9)),
        (lambda: layers.ConvTranspose1d(4, 2, 1), (4, 9)),
    ],
)
@pytest.mark.parametrize(
    ("x", "weight", "bias"),
    [(1e-3, 1, 1), (1e-20, 1, 1), (1e-25, 1e-25, 0.5), (0, 1, 2e-4), (1e-18, 1e-18, 0)],
)
def test_an_integer_bias_survives_any_scale_of_the_products(make, shape, x, weight, bias):
    state = {"0.weight": weight, "0.bias": bias}
    model = model_of(make(), input_shape=shape, state=state, arithmetic="sym_int32")
    np.testing.assert_allclose(model.predict(np.full((1, *shape), x)), 4 * x * weight + bias, 1e-6)


@pytest.mark.parametrize("make", [lambda: layers.LayerNorm(6), lambda: layers.GroupNorm(2, 6)])
@pytest.mark.parametrize("value", [0, 0.7])
def test_an_integer_norm_of_a_constant_gives_its_bias(make, value):
    model = model_of(make(), input_shape=6, state={"0.weight": 1, "0.bias": 2e-4}, **INTEGER)
    np.testing.assert_allclose(model.predict(np.full((1, 6), value)), 2e-4, 1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("precision", [{"arithmetic": "sym_int32"}, {"wires": "sym:8"}])
@pytest.mark.parametrize(
    "make", [lambda: layers.MaxPool1d(2), layers.ReLU, lambda: layers.Linear(4, 2)]
)
def test_a_layer_that_must_encode_a_non_finite_value_raises(make, precision, bad):
    layer = make().set_precision(**precision)
    dy = np.ones((1, *layer.output_shape((1, 4))))
    with pytest.raises(pg.NonFiniteError, match="layer 0"):
        run_layer(layer, [[[1, bad, -2, 0]]], dy)


@pytest.mark.parametrize("wires", ["float32", "sym_int32:12"])
@pytest.mark.parametrize("final_softmax", [False, True])
@pytest.mark.parametrize("margin", [9, 40, 200])
def test_cross_entropy_has_no_ceiling_and_trains_the_last_layer(margin, final_softmax, wires):
    chain = [layers.Linear(1, 2, bias=False), *[layers.Softmax()] * final_softmax]
    model = model_of(*chain, input_shape=1, state={"0.weight": [[margin], [0]]}, wires=wires)
    trainer = pg.Trainer(model, pg.SGD(0.1))
    assert trainer.backward([[1.0]], [1]) == pytest.approx(np.logaddexp(margin, 0), rel=1e-5)
    np.testing.assert_allclose(trainer.grads()["0.weight"].numpy(), [[1], [-1]], atol=2e-4)


@pytest.mark.parametrize("length", [33, 1000, 5000])
def test_the_gradient_of_a_long_adaptive_window_does_not_vanish(length):
    layer, dy = layers.AdaptiveAvgPool1d(1).set_precision(**INTEGER), np.array([[[1], [0.1]]])
    dx = run_layer(layer, np.ones((1, 2, length)), pg.quantize(dy, "sym_int32:12"))["dx"]
    np.testing.assert_allclose(dx.numpy(), np.broadcast_to(dy / length, dx.shape), 2e-3)


def test_a_float_relu_decodes_an_integer_wire():
    x = pg.Tensor.from_buffer([-4, 0, 6], (1, 3), "sym_int32:12", scale=0.5)
    results = run_layer(layers.ReLU(), x, x)
    assert results["y"].numpy().tolist() == results["dx"].numpy().tolist() == [[0, 0, 3]]


@pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])
def test_a_large_layer_runs_on_a_small_stack(arithmetic):
    state, ones, results = {"0.weight": 1, "0.bias": 0}, np.ones((1, 2048)), {}
    layer = layers.Linear(2048, 2048)
    model_of(layer, input_shape=2048, state=state, arithmetic=arithmetic, grads="sym:8")
    thread = threading.Thread(target=lambda: results.update(run_layer(layer, ones, ones)))
    usual = threading.stack_size(512 * 1024)
    try:
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    np.testing.assert_allclose(results["dx"].numpy(), 2048, 1e-6)
    assert np.abs(results["weight_grad"].numpy() - 1).max() < 1e-6


def kernels_run(norm, arithmetic, below_trains):
    model = pg.Sequential(layers.Linear(6, 6), norm, input_shape=6)
    model.set_precision(arithmetic=arithmetic)
    if not below_trains:
        model[0].freeze()
    plan = Plan(training_graph(model, LOSSES["mse"], pg.SGD(0.1), 1))
    return [type(op.kernel).__name__ for op in plan.graph.ops if op.owner.startswith("layer 1")]


@pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])
def test_both_norms_run_the_same_kernels_and_no_input_gradient_at_the_cut(arithmetic):
    whole, cut = (kernels_run(layers.LayerNorm(6), arithmetic, below) for below in (True, False))
    assert whole == [*cut, "NormInputGrad"]
    assert "NormInputGrad" not in cut
    assert kernels_run(layers.GroupNorm(2, 6), arithmetic, True) == whole
    assert kernels_run(layers.GroupNorm(2, 6), arithmetic, False) == cut
