"""The vector code of the smooth activations and Softmax, over the whole range of float32."""

import math

import numpy as np
import pytest

import packgrad as pg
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
