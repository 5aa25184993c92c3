"""A norm sums dgamma and dbeta in float32, and the funnel delivers them in any format."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core import execute_op, identity
from packgrad.testing import run_layer
from support.trainers import normal, stored

SHAPE = (6, 13)
each_norm = pytest.mark.parametrize(
    "make", [lambda: L.LayerNorm(13), lambda: L.GroupNorm(2, 6)], ids=["LayerNorm", "GroupNorm"]
)


def sums(layer, x, y, micro_batch=1, seed=0):
    model = pg.Sequential(layer, input_shape=SHAPE)
    trainer = pg.Trainer(model, pg.SGD(0.1), "mse", micro_batch, seed)
    trainer.backward(x, y)
    return trainer.grads()


@each_norm
@pytest.mark.parametrize("micro_batch", [1, 2])
@pytest.mark.parametrize(
    ("weight", "bias"),
    [
        (("sym:8", "dynamic"), ("sym:8", "fixed")),
        (("sym:8", "fixed"), ("asym:5", "dynamic")),
        (("asym:4/8", "dynamic"), ("sym:3/8", "dynamic")),
        (("sym:4/8", "dynamic"), ("float32", "dynamic")),
    ],
)
def test_packed_gradients_are_what_the_funnel_makes_of_the_increments(
    make, weight, bias, micro_batch
):
    x, y = normal(6, *SHAPE), normal(6, *SHAPE, seed=1)
    layer = make().set_precision(
        grads=weight[0],
        grad_mode=weight[1],
        grad_rounding="half_away",
        bias_grads=bias[0],
        bias_grad_mode=bias[1],
    )
    found = sums(layer, x, y, micro_batch)
    parts = [slice(start, start + micro_batch) for start in range(0, len(x), micro_batch)]
    increments = [sums(make(), x[part], y[part], micro_batch) for part in parts]
    for key, (format, mode) in {"0.weight": weight, "0.bias": bias}.items():
        expected = pg.Tensor.zeros(found[key].shape, format)
        for increment in increments:
            execute_op(identity, [increment[key]], expected, mode=mode)
        assert expected.numpy().any()
        assert stored(found[key]) == stored(expected)


@each_norm
def test_stochastic_gradients_average_to_the_float_ones(make):
    x, y = normal(1, *SHAPE), normal(1, *SHAPE, seed=1)
    layer = make().set_precision(grads="sym:3")
    runs = [sums(layer, x, y, seed=seed) for seed in range(100)]
    for key, exact in sums(make(), x, y).items():
        mean = np.mean([run[key].numpy() for run in runs], axis=0)
        # A draw's deviation is at most half a step, so this is four standard errors.
        np.testing.assert_allclose(mean, exact.numpy(), atol=0.2 * runs[0][key].scale[0])


@pytest.mark.parametrize("width", [5, 8, 37])
def test_a_float_gradient_has_the_bytes_of_a_direct_sum_over_the_rows(width):
    x, dy = normal(1, 9, width), normal(1, 9, width, seed=1)
    result = run_layer(L.LayerNorm(width), x, dy)
    dgamma, dbeta = np.zeros((2, width), np.float32)
    # With the initial weight 1 and bias 0, the output is the normalized input.
    for normalized, row in zip(result["y"].numpy()[0], dy[0], strict=True):
        dgamma += row * normalized
        dbeta += row
    assert result["weight_grad"].data.tobytes() == dgamma.tobytes()
    assert result["bias_grad"].data.tobytes() == dbeta.tobytes()


@each_norm
def test_dx_is_an_ordinary_write(make):
    x, dy = normal(1, *SHAPE), normal(1, *SHAPE, seed=1)
    exact = run_layer(make(), x, dy)["dx"]
    layer = make().set_precision(grads="sym:2", grad_mode="fixed", grad_wires="asym:8")
    assert stored(run_layer(layer, x, dy)["dx"]) == stored(exact.to("asym:8"))


@each_norm
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grads": "sym_int32:16"}, "grads: sym_int32:16"),
        ({"bias_grads": "sym_int32:16"}, "bias_grads: sym_int32:16"),
        ({"grads": "bfloat16"}, "bfloat16"),
        ({"grads": "asym:8", "bias_grads": "sym:8", "grad_mode": "fixed"}, "fixed.*asym:8"),
        ({"bias_grads": "asym:8", "bias_grad_mode": "fixed"}, "fixed.*asym:8"),
    ],
)
def test_unfit_gradient_storage_is_refused_by_name(make, fields, message):
    with pytest.raises(pg.CapabilityError, match=message):
        make().set_precision(**fields)
