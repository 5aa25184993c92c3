"""A weight's gradient passes over the zeros of dy where that pays, which must change nothing."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import packgrad as pg
from packgrad.graph.planning.targets import HOST
from packgrad.testing.running import LayerRun
from support.geometries import Case, convolution

# Rows of the weight from four to over twelve vectors, most of them ragged, and odd numbers of rows.
CASES = [
    Case("Linear", {"in_features": 67, "out_features": 70}, (64, 67)),
    Case("Linear", {"in_features": 205, "out_features": 19}, (37, 205)),
    Case("Linear", {"in_features": 128, "out_features": 33}, (5, 128)),
    convolution("Conv1d", 9, 29, 7, 75, padding=3),
    convolution("Conv1d", 32, 67, 3, 32, padding=1),
    convolution("Conv1d", 46, 54, 5, 99, groups=2, stride=2, dilation=2),
    convolution("Conv1d", 2, 26, 101, 140),
    convolution("Conv2d", 19, 41, 3, 7, 9, padding="same"),
    convolution("Conv2d", 77, 25, 1, 11, 13, stride=2),
]


def sparse(case, density):
    layer, x, dy = case.build()
    return layer, x, dy * (np.random.default_rng(1).random(dy.shape) < density)


@pytest.mark.parametrize("density", [0, 0.03, 0.3, 0.7])
@pytest.mark.parametrize("case", CASES)
def test_two_samples_add_up_as_in_pytorch(case, density):
    torch = pytest.importorskip("torch")
    layer, x, dy = sparse(case, density)
    twin = pg.to_torch(pg.Sequential(copy.deepcopy(layer), input_shape=case.shape)).double()
    twin(torch.from_numpy(x).double()).backward(torch.from_numpy(dy).double())
    run, once = LayerRun(layer, x, dy), twin[0].weight.grad.numpy()
    for count in (1, 2):
        np.testing.assert_allclose(run()["weight_grad"], count * once, rtol=0, atol=5e-5)


@pytest.mark.parametrize("grads", ["float32", "sym:16/24"])
@pytest.mark.parametrize("case", CASES)
def test_the_block_size_changes_no_value(case, grads):
    results = []
    for block_bytes in (0, 4000, 9000, 2**30):
        layer, x, dy = sparse(case, 0.2)
        run = LayerRun(
            layer.set_precision(grads=grads),
            x,
            dy,
            target=replace(HOST, block_bytes=(block_bytes,)),
        )
        run()
        results.append(run()["weight_grad"].numpy())
    assert all(np.array_equal(result, results[0]) for result in results)
