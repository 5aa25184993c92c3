"""Small PyTorch modules, and a comparison of a model with the module that it came from."""

import copy

import numpy as np
import pytest

import packgrad as pg

torch = pytest.importorskip("torch")


class Net(torch.nn.Module):
    """Its forward is `function(self, x)`."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, x):
        return self.function(self, x)


def assert_imports(module, shape):
    """The imported model gives the module's outputs, and its loss in training."""
    model = pg.from_torch(module, shape)
    x = 3 * torch.randn(4, *shape)
    expected = copy.deepcopy(module)(x.clone()).detach().numpy()
    np.testing.assert_allclose(model.predict(x.numpy()), expected, rtol=1e-4, atol=1e-5)
    trainer = pg.Trainer(model, pg.SGD(0.1), loss="mse", micro_batch=4)
    assert trainer.backward(x.numpy(), expected + 1) == pytest.approx(1, rel=1e-4)
    return model
