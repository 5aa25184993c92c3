"""Tests of the installed plugin, whose layers are found by entry point."""

import numpy as np
import pytest

import packgrad as pg
from packgrad.layers import Linear

PReLU, Softsign = pg.registry.get("PReLU"), pg.registry.get("Softsign")
EXAMPLES = [
    (PReLU(), (3, 5)),
    (PReLU(3), (3, 5)),
    (PReLU(7, init=0.1), (7,)),
    (Softsign(), (3, 37)),
]


@pytest.mark.parametrize(("layer", "shape"), EXAMPLES, ids=str)
def test_layers_conform(layer, shape):
    pg.testing.check_layer(layer, shape)


@pytest.mark.parametrize(("layer", "shape"), EXAMPLES, ids=str)
def test_layers_match_pytorch(layer, shape):
    torch = pytest.importorskip("torch")
    model = pg.Sequential(layer, input_shape=shape)
    x = np.random.default_rng(0).standard_normal((4, *shape), np.float32)
    expected = pg.to_torch(model)(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(model.predict(x), expected, rtol=1e-6)


@pytest.mark.parametrize("middle", [lambda: PReLU(16), Softsign], ids=["PReLU", "Softsign"])
def test_a_model_learns_what_no_linear_one_can(middle):
    x = np.random.default_rng(0).standard_normal((512, 2))
    labels = (x[:, 0] * x[:, 1] > 0).astype(int)
    model = pg.Sequential(Linear(2, 16), middle(), Linear(16, 2), input_shape=2)
    model.set_precision(grads="sym:8")
    trainer = pg.Trainer(model, pg.SGD(lr=0.1, momentum=0.9), micro_batch=8)
    trainer.fit(x[:384], labels[:384], epochs=40)
    assert trainer.evaluate(x[384:], labels[384:]).accuracy > 0.9
