"""Convolutions over many positions take another route to the weight's gradient."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L


@pytest.mark.parametrize("grads", ["float32", "sym:16/24"])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: L.Conv1d(3, 7, 7, padding="same"), (3, 389)),
        (lambda: L.Conv1d(4, 10, 2, stride=3, dilation=2, groups=2), (4, 1300)),
        (lambda: L.ConvTranspose1d(5, 3, 4, stride=2, padding=1), (5, 400)),
        (lambda: L.Conv2d(90, 21, 3, padding=1), (90, 12, 32)),
        (lambda: L.Conv2d(2, 6, (2, 5), stride=2, padding=(1, 3)), (2, 23, 71)),
        (lambda: L.Conv2d(5, 4, 1), (5, 21, 19)),
    ],
)
def test_gradients_match_pytorch(make, shape, grads):
    torch = pytest.importorskip("torch")
    model = pg.Sequential(make(), input_shape=shape).set_precision(grads=grads)
    rng, twin = np.random.default_rng(0), pg.to_torch(model).double()
    x, dy = (rng.standard_normal((1, *s), np.float32) for s in (shape, model.output_shape))
    inputs = torch.from_numpy(x).double().requires_grad_()
    twin(inputs).backward(torch.from_numpy(dy).double())
    result = pg.testing.run_layer(model[0], x, dy)
    for name, expected in (("weight_grad", twin[0].weight.grad), ("dx", inputs.grad)):
        np.testing.assert_allclose(result[name], expected, atol=5e-5 * float(expected.abs().max()))
