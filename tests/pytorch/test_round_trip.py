import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.layer_examples import DIFFERENTIABLE, LAYER_EXAMPLES

torch = pytest.importorskip("torch")

IMAGE = (2, 6, 7)
EXAMPLES = [
    *(example for name in DIFFERENTIABLE for example in LAYER_EXAMPLES[name]),
    *((plain, IMAGE) for plain in (L.ReLU6, L.Sigmoid, L.Tanh, L.GELU)),
    (lambda: L.GELU("tanh"), IMAGE),
    (lambda: L.LeakyReLU(0.3), IMAGE),
    (lambda: L.AdaptiveAvgPool2d((2, 3)), IMAGE),
    (lambda: L.BatchNorm1d(3, eps=0.1, affine=False), (3,)),
    (lambda: L.BatchNorm2d(2, momentum=0.3), IMAGE),
    (lambda: L.Conv2d(2, 4, (3, 2), stride=2, padding="same"), IMAGE),
    (lambda: L.Conv2d(2, 4, 3, stride=2, padding="same"), IMAGE),
    (lambda: L.MaxPool2d(3, stride=2, padding="same"), IMAGE),
    (lambda: L.MaxPool2d(3, padding=(2, 1), dilation=2), IMAGE),
    (lambda: L.AvgPool2d(2, padding="same"), IMAGE),
    (lambda: L.Residual(L.Linear(7, 7), [L.Residual(L.Linear(7, 7)), L.Tanh()]), IMAGE),
]


def test_every_built_in_has_an_example():
    assert {type(make()).__name__ for make, _ in EXAMPLES} >= set(DIFFERENTIABLE)


@pytest.mark.parametrize(("make", "shape"), EXAMPLES, ids=[repr(m()) for m, _ in EXAMPLES])
def test_a_layer_goes_to_pytorch_and_back(make, shape):
    rng = np.random.default_rng(0)
    model = pg.Sequential(make(), input_shape=shape)
    model.load_state_dict({k: rng.uniform(0.1, 1, v.shape) for k, v in model.state_dict().items()})
    x = 4 * rng.standard_normal((3, *shape), np.float32)
    module = pg.to_torch(model)
    expected = module(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(model.predict(x), expected, rtol=1e-4, atol=1e-5)
    back = pg.from_torch(module, shape)
    np.testing.assert_array_equal(back.predict(x), model.predict(x))
    np.testing.assert_equal(back.state_dict(), model.state_dict())


def test_standardization_freezing_and_decoded_weights_survive():
    model = pg.Sequential(L.Conv1d(2, 3, 3), L.Flatten(), L.Linear(9, 2), input_shape=(2, 5))
    model.standardize([1, -2], [3, 0.5]).set_precision(weights="sym:4").freeze("0.weight")
    x = np.random.default_rng(0).standard_normal((3, 2, 5), np.float32)
    module = pg.to_torch(model)
    np.testing.assert_allclose(module(torch.tensor(x)).detach(), model.predict(x), atol=1e-5)
    back = pg.from_torch(module, (2, 5))
    np.testing.assert_allclose(back.predict(x), model.predict(x), atol=1e-5)
    assert (back[0].weight.trainable, back[0].bias.trainable) == (False, True)


def test_same_padding_for_another_shape_is_refused():
    model = pg.Sequential(L.Conv1d(1, 1, 3, stride=2, padding="same"), input_shape=(1, 8))
    with pytest.raises(pg.CapabilityError, match="another input_shape"):
        pg.from_torch(pg.to_torch(model), (1, 9))


def test_spare_classes_stay_hidden():
    model = pg.Sequential(L.Linear(4, 2), L.Softmax(), input_shape=4).add_classes("spare")
    x = np.random.default_rng(0).standard_normal((5, 4), np.float32)
    with pytest.warns(UserWarning, match="cannot teach"):
        module = pg.to_torch(model)
    np.testing.assert_allclose(module(torch.tensor(x)).detach(), model.predict(x), rtol=1e-4)
