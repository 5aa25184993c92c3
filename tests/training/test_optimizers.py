"""The optimizers step as PyTorch's do, and stay well behaved with packed state."""

import contextlib

import numpy as np
import pytest

import packgrad as pg
from packgrad.layers import Linear, ReLU

PACKED = [f"{kind}:{b}{group}" for kind in ("sym", "asym") for b in (4, 8) for group in ("", "/64")]


class Weights:
    """A row of weights that takes any gradient: its input, where the output is 0.5 too high."""

    def __init__(self, values, optimizer, format="float32"):
        self.layer = Linear(len(values), 1, bias=False).set_precision(weights=format)
        self.model = pg.Sequential(self.layer, input_shape=len(values))
        self.layer.weight.value = np.reshape(values, (1, -1))
        self.trainer = pg.Trainer(self.model, optimizer, "mse")

    @property
    def values(self):
        return self.layer.weight.value.numpy()[0]

    def step(self, gradient):
        """Returns the gradient as it was computed."""
        self.trainer.backward(gradient[None], self.model.predict(gradient[None]) - 0.5)
        computed = self.trainer.grads()["0.weight"].numpy()[0]
        self.trainer.step()
        return computed


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.05, "momentum": 0.9}),
        ("SGD", {"lr": 0.05, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.05, "betas": (0.5, 0.8), "eps": 0.1, "weight_decay": 0.5}),
        ("AdamW", {"lr": 0.01, "betas": (0.0, 0.0), "weight_decay": 0}),
    ],
)
def test_float_steps_are_those_of_torch(name, settings):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    weights = Weights(rng.normal(size=37), getattr(pg, name)(**settings, clip=None))
    twin = torch.tensor(weights.values, requires_grad=True)
    optimizer = getattr(torch.optim, name)([twin], **settings)
    for _ in range(30):
        twin.grad = torch.tensor(weights.step(rng.normal(size=37) * np.logspace(-6, 0, 37)))
        optimizer.step()
        np.testing.assert_allclose(weights.values, twin.detach(), 2e-6, 1e-6)


@pytest.mark.parametrize("rounding", ["stochastic", "half_away"])
@pytest.mark.parametrize("state", [*PACKED, "sym:16"])
def test_adamw_with_packed_state_steps_at_most_three_times_lr(state, rounding):
    rng, lr = np.random.default_rng(0), 1e-3
    weights = Weights(np.zeros(300), pg.AdamW(lr, weight_decay=0, state=state, rounding=rounding))
    for _ in range(40):
        before = weights.values
        weights.step(rng.normal(size=300) * np.logspace(-6, 1, 300) * (rng.random(300) < 0.5))
        assert 0.1 * lr < np.abs(weights.values - before).max() <= 3.001 * lr


def loss_after_training(state):
    x = np.random.default_rng(0).normal(size=(256, 8))
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    model = pg.Sequential(Linear(8, 32), ReLU(), Linear(32, 2), input_shape=8)
    trainer = pg.Trainer(model, pg.AdamW(0.01, state=state))
    trainer.fit(x, y, epochs=40, batch_size=16, progress=False)
    return trainer.evaluate(x, y).loss


@pytest.mark.parametrize("state", ["float32", *PACKED])
def test_adamw_learns_with_any_state(state):
    assert loss_after_training(state) < 0.1  # guessing gives 0.69


def test_a_hundred_tiny_stochastic_updates_move_the_weights_by_one_step():
    values = np.r_[127, np.zeros(10_000)]  # the first pins the grid to steps of 1
    weights = Weights(values, pg.SGD(0.01, clip=None), "sym:8")
    for _ in range(100):
        weights.step(np.r_[0, -np.ones(10_000)])
    assert weights.values[1:].mean() == pytest.approx(1, rel=0.05)
    assert (weights.values[1:] == 0).mean() == pytest.approx(0.99**100, abs=0.02)


@pytest.mark.parametrize("trained_before", [False, True])
@pytest.mark.parametrize("state", ["float32", "sym:8"])
def test_an_unfrozen_parameter_starts_again_at_step_one(state, trained_before):
    model = pg.Sequential(Linear(5, 3), input_shape=5)
    trainer = pg.Trainer(model, pg.AdamW(0.01, weight_decay=0, state=state), "mse")
    x, y = np.random.default_rng(0).normal(size=(8, 5)), np.full((8, 3), 4.0)
    trainer.fit(x, -y, epochs=5 * trained_before)
    model.freeze("weight")
    trainer.fit(x, y, epochs=20)
    before = model.unfreeze().state_dict()["0.weight"]
    trainer.fit(x, y)
    # Only a first step, from fresh moments, has the length lr whatever the gradient.
    np.testing.assert_allclose(np.abs(model.state_dict()["0.weight"] - before), 0.01, 1e-4)


@pytest.mark.parametrize(
    "optimizer", [pg.SGD(1e30, clip=None), pg.SGD(1e30, 0.9, clip=None), pg.AdamW(clip=None)]
)
def test_a_step_that_would_overflow_raises_and_changes_nothing(optimizer):
    weights = Weights(np.r_[0, 1.0], optimizer)
    with pytest.raises(pg.NonFiniteError, match=r"update of 0\.weight"):
        weights.step(np.r_[1e30, 0])
    assert weights.values.tolist() == [0, 1]


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("step", [1e29, 1e30, 1e31, 1e32, 1e36])
def test_no_step_carries_the_largest_weight_to_infinity(step, momentum):
    model = pg.Sequential(Linear(2, 1, bias=False), input_shape=2)
    largest = np.finfo(np.float32).max
    model[0].weight.value = [[largest, -largest]]
    trainer = pg.Trainer(model, pg.SGD(step, momentum, clip=None), "mse")
    trainer.backward([[1, 1]], [[0.5]])  # both gradients are -1
    with contextlib.suppress(pg.NonFiniteError):
        trainer.step()
    assert model[0].weight.value.numpy()[0, 0] == largest


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        *(
            (kind, settings, message)
            for kind in (pg.SGD, pg.AdamW)
            for settings, message in [
                ({"lr": -1}, "lr"),
                ({"lr": np.nan}, "lr"),
                ({"lr": "fast"}, "lr"),
                ({"weight_decay": -1}, "weight_decay"),
                ({"state": "sym:1"}, "sym"),
                ({"state": "asym:1"}, "stochastic"),
                ({"rounding": "up"}, "rounding"),
            ]
        ),
        (pg.SGD, {"momentum": -0.1}, "momentum"),
        (pg.AdamW, {"betas": 0.9}, "betas"),
        (pg.AdamW, {"betas": (0.9, 1)}, "beta"),
        (pg.AdamW, {"betas": (-0.1, 0.9)}, "beta"),
        (pg.AdamW, {"eps": 0}, "eps"),
    ],
)
def test_a_bad_setting_is_refused_by_name(kind, settings, message):
    with pytest.raises(pg.PackgradError, match=message):
        kind(**{"lr": 0.1} | settings)


def test_only_the_learning_rate_can_change_later():
    weights = Weights(np.zeros(2), optimizer := pg.SGD(0.1, clip=None))
    optimizer.lr = 0.5
    weights.step(np.ones(2))
    assert weights.values.tolist() == [-0.5, -0.5]
    with pytest.raises(AttributeError, match="new optimizer"):
        optimizer.momentum = 0.9
