"""The vector code of the smooth activations and Softmax, over the whole range of float32."""

import math

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core.kernels.curves import Curve, CurveGrad
from packgrad.core.kernels.softmax import Softmax

erf = np.vectorize(math.erf)
SIZES = np.concatenate([np.geomspace(1e-30, 3e38, 2001), np.linspace(0, 110, 20_000)])
X = np.concatenate([SIZES, -SIZES, [np.inf, -np.inf, np.nan]]).astype(np.float32)
CURVES = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def computed(kernel, *operands):
    tensors = [pg.Tensor.zeros(operand.shape) for operand in operands]
    for tensor, operand in zip(tensors, operands, strict=True):
        tensor.data[...] = operand.reshape(tensor.data.shape)
    result = pg.Tensor.zeros(operands[0].shape)
    pg.core.execute_op(kernel, tensors, result)
    return result.numpy()


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_is_right_to_its_last_digits(name):
    # Below 0, GELU takes a difference of nearly equal numbers, as PyTorch's does.
    floor = 4e-7 if "gelu" in name else 2e-38
    expected = CURVES[name](X.astype(np.float64))
    np.testing.assert_allclose(computed(Curve(name), X), expected, rtol=4e-7, atol=floor)


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_the_slope_of_gelu_is_that_of_finite_differences(name):
    x = X[np.isfinite(X)]
    near = np.clip(x.astype(np.float64), -50, 50)
    expected = (CURVES[name](near + 1e-5) - CURVES[name](near - 1e-5)) / 2e-5
    np.testing.assert_allclose(computed(CurveGrad(name), np.ones_like(x), x), expected, atol=2e-6)


@pytest.mark.parametrize("length", [1, 3, 8, 16, 21, 100])
def test_softmax_keeps_its_rows_apart_whatever_they_hold(length):
    x = np.random.default_rng(length).normal(-300, 5, (6, length)).astype(np.float32)
    x[1, -1], x[2, 0], x[3, -1], x[4, 0] = np.nan, np.nan, np.inf, -np.inf
    shares = np.exp((x - x.max(axis=1, keepdims=True)).astype(np.float64))
    expected = shares / shares.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(computed(Softmax(6, length), x), expected, rtol=1e-6)


def expect_what_torch_gives(name, arguments, x):
    torch = pytest.importorskip("torch")
    layer, module = getattr(L, name)(*arguments), getattr(torch.nn, name)(*arguments)
    dy = np.random.default_rng(0).normal(size=x.shape).astype(np.float32)
    given = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y = module(given)
    y.backward(torch.tensor(dy, dtype=torch.float64))
    run = pg.testing.run_layer(layer, x, dy)
    np.testing.assert_allclose(run["y"].numpy(), y.detach(), rtol=2e-6, atol=1e-7)
    np.testing.assert_allclose(run["dx"].numpy(), given.grad, rtol=2e-6, atol=4e-6)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, ()) for name in ("SiLU", "Mish", "Hardsigmoid", "Hardswish", "Hardtanh")),
        *(("ELU", (alpha,)) for alpha in (1.0, 0.25, -2.0)),
        *(("Hardtanh", bounds) for bounds in ((-0.5, 3.0), (0.0, math.inf), (-math.inf, 1.0))),
    ],
)
def test_values_and_slopes_are_pytorchs_at_the_kinks_too(name, arguments):
    kinks = np.float32([-3, -1, -0.5, 0, 1, 3])
    x = np.concatenate([kinks, kinks - 3e-7, kinks + 3e-7, X[np.isfinite(X)][::7]])
    expect_what_torch_gives(name, arguments, x[None])


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("dim", [1, 2, 3, -1, -3])
def test_a_softmax_on_any_axis_is_pytorchs(name, dim):
    x = np.random.default_rng(0).normal(200, 3, (1, 3, 4, 5)).astype(np.float32)
    expect_what_torch_gives(name, [dim], x)


@pytest.mark.parametrize("dim", [0, 3, -3])
def test_a_softmax_over_the_samples_or_a_missing_axis_is_refused(dim):
    with pytest.raises(pg.ShapeError, match=f"dim={dim} is no axis of a sample"):
        pg.Sequential(L.LogSoftmax(dim), input_shape=(3, 4))


def test_a_clamp_with_one_bound_is_saved(tmp_path):
    pg.Sequential(L.Hardtanh(-math.inf, 2), input_shape=2).save(tmp_path / "m.safetensors")
    assert pg.load(tmp_path / "m.safetensors").predict([[-1e30, 5]]).tolist() == [
        [np.float32(-1e30), 2]
    ]
