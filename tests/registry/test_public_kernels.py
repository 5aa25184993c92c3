"""Layers that are made of `pg.kernels` alone, against PyTorch and in C."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import kernels as K
from packgrad import layers as L
from packgrad.registry import Layer, Parameter
from support.firmware import assert_close, random_job


def normal(*shape):
    return Parameter(shape, lambda rng, shape: rng.normal(0, 0.5, shape))


class Adapter(Layer):
    """x + x @ down.T @ up.T / 2 + bias"""

    def __init__(self, features, rank):
        super().__init__()
        self.down, self.up = normal(rank, features), normal(features, rank)
        self.bias = normal(features)

    def forward(self, tape, x, y):
        self.hidden = K.scale(tape, K.linear(tape, x, self.down, "low"), 0.5, "hidden")
        change = K.add(tape, K.linear(tape, self.hidden, self.up, "high"), self.bias, "change")
        K.add(tape, x, change, y)

    def backward(self, tape, x, y, dy, dx):
        K.sum_to(tape, dy, self.bias.shape, self.bias)
        K.linear_weight_grad(tape, dy, self.hidden, self.up)
        d_low = K.scale(tape, K.linear_input_grad(tape, dy, self.up, "d hidden"), 0.5, "d low")
        K.linear_weight_grad(tape, d_low, x, self.down)
        if dx is not None:
            K.add(tape, dy, K.linear_input_grad(tape, d_low, self.down, "from down"), dx)


class SqueezeExcite(Layer):
    """x * (gate(the mean of each channel) + 1)"""

    def __init__(self, channels):
        super().__init__()
        self.gate = [L.Conv1d(channels, 2, 1), L.SiLU(), L.Conv1d(2, channels, 1), L.Hardsigmoid()]

    def branches(self):
        return {"gate": self.gate}

    def forward(self, tape, x, y):
        channels, length = x.shape
        means = K.scale(tape, K.sum_to(tape, x, (channels, 1), "sums"), 1 / length, "means")
        self.gains = K.scale(tape, tape.branch("gate", means), 1, "gains", shift=1)
        K.multiply(tape, x, self.gains, y)

    def backward(self, tape, x, y, dy, dx):
        d_gains = K.sum_to(tape, dy, self.gains.shape, "d gains", times=x)
        d_means = tape.branch_backward("gate", d_gains)
        if dx is not None:
            d_sums = K.scale(tape, d_means, 1 / x.shape[1], "d sums")
            K.add(tape, K.multiply(tape, dy, self.gains, "direct"), d_sums, dx)


def trainer_of(*more, micro_batch=1):
    model = pg.Sequential(Adapter(7, 2), SqueezeExcite(3), Adapter(7, 3), *more, input_shape=(3, 7))
    return pg.Trainer(model, pg.SGD(0.1), "mse", micro_batch)


@pytest.mark.parametrize("layer", [Adapter(7, 2), SqueezeExcite(3)], ids=repr)
def test_they_pass_check_layer(layer):
    pg.testing.check_layer(layer, (3, 7))


def test_values_and_gradients_are_pytorchs():
    torch = pytest.importorskip("torch")
    F, trainer = torch.nn.functional, trainer_of(micro_batch=3)
    state = trainer.model.state_dict()
    w = {key: torch.tensor(value, requires_grad=True) for key, value in state.items()}
    x, targets = np.random.default_rng(0).standard_normal((2, 4, 3, 7), np.float32)

    def adapted(x, at):
        return x + x @ w[f"{at}.down"].T @ w[f"{at}.up"].T / 2 + w[f"{at}.bias"]

    y = adapted(torch.from_numpy(x), 0)
    gate = F.silu(F.conv1d(y.mean(2, keepdim=True), w["1.gate.0.weight"], w["1.gate.0.bias"]))
    gate = F.hardsigmoid(F.conv1d(gate, w["1.gate.2.weight"], w["1.gate.2.bias"]))
    y = adapted(y * (gate + 1), 2)
    F.mse_loss(y, torch.from_numpy(targets), reduction="sum").backward()
    np.testing.assert_allclose(trainer.model.predict(x), y.detach(), rtol=1e-5, atol=1e-5)
    trainer.backward(x, targets)
    assert trainer.grads().keys() == w.keys()
    for key, gradient in trainer.grads().items():
        allowed = 1e-5 * float(w[key].grad.abs().max())
        np.testing.assert_allclose(gradient.numpy(), w[key].grad, atol=allowed, err_msg=key)


@pytest.mark.slow
def test_they_train_in_c_with_every_activation_and_no_c_of_their_own(tmp_path):
    curves = [L.Hardswish(), L.ELU(0.5), L.LogSoftmax(1), L.Mish(), L.Hardtanh(-0.28, -0.1)]
    in_c, in_python = (trainer_of(*curves, L.Softmax(1)) for _ in range(2))
    job, start = random_job(in_c.model), in_c.model.state_dict()
    job.lr = 4.0
    assert_close(job.in_c(in_c, tmp_path), job.in_python(in_python), start, quantized=False)


MISTAKES = {
    "do not broadcast": lambda t, x, w: K.add(t, x, w, "out"),
    "a wire or a Parameter, but got 2": lambda t, x, w: K.multiply(t, x, 2, "out"),
    "factor must be a number": lambda t, x, w: K.scale(t, x, x, "out"),
    "must broadcast to the shape of x": lambda t, x, w: K.sum_to(t, x, (2, 3, 7), "out"),
    "weight must be a Parameter": lambda t, x, w: K.linear(t, x, x, "out"),
    "takes 2 values on the last axis": lambda t, x, w: K.linear_input_grad(t, x, w, "out"),
    "only wires": lambda t, x, w: K.linear(t, w, w, "out"),
    "not shared": lambda t, x, w: K.linear(t, x, w, t.wire("out", (3, 2), shared=True)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_with_its_layer(message):
    class Mistaken(Adapter):
        def forward(self, tape, x, y):
            MISTAKES[message](tape, x, self.down)

    with pytest.raises(pg.PackgradError, match=rf"layer 0 \(Mistaken\).*{message}"):
        pg.Sequential(Mistaken(7, 2), input_shape=(3, 7)).predict(np.zeros((1, 3, 7)))
