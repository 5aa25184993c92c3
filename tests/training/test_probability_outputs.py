"""Cross-entropy on models that do not end in logits."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.export.fingerprints import fingerprints
from packgrad.model.losses import CrossEntropy
from packgrad.registry import Layer
from support.trainers import labelled, weight_bytes

X, Y = labelled(12, shape=(6,))


class Relay(Layer):
    def forward(self, tape, x, y):
        tape.view(x, y)

    def backward(self, tape, x, y, dy, dx):
        tape.view(dy, dx)


class Shares(Layer):
    gives_probabilities = True

    def forward(self, tape, x, y):
        L.Softmax().forward(tape, x, y)


def trainer_for(*tail, shape=(6,), loss="cross_entropy"):
    return pg.Trainer(pg.Sequential(L.Linear(6, 3), *tail, input_shape=shape), pg.SGD(0.1), loss)


PASSED_ON = {
    "flatten": ((6,), [L.Softmax(), L.Flatten()]),
    "one row": ((1, 6), [L.Softmax(), L.Flatten()]),
    "one column": ((1, 6), [L.Permute(0, 2, 1), L.Softmax(1), L.Flatten()]),
    "logarithms": ((6,), [L.LogSoftmax()]),
    "dropout": ((6,), [L.Softmax(), L.Dropout()]),
    "packed": ((6,), [L.Softmax(), L.Quantization().set_precision(wires="sym:8")]),
    "several": ((6,), [L.Softmax(), L.Dropout(), L.Quantization(), L.Flatten()]),
    "plugins": ((6,), [Shares(), Relay()]),
    "percent": ((6,), [L.Softmax(), L.Affine(100)]),
    "tanh": ((6,), [L.Softmax(), L.Tanh()]),
    "twice": ((6,), [L.Softmax(), L.Softmax()]),
    "then logarithms": ((1, 6), [L.Softmax(), L.Flatten(), L.LogSoftmax()]),
    "curves": ((6,), [L.Softmax(), L.GELU(), L.Affine(2, -1), L.Sigmoid()]),
}


@pytest.mark.parametrize(("shape", "tail"), PASSED_ON.values(), ids=PASSED_ON)
def test_probabilities_that_are_passed_on_give_the_loss_of_their_logits(shape, tail):
    trainer, x = trainer_for(*tail, shape=shape), X.reshape(-1, *shape)
    state = trainer.model.state_dict()
    powers = np.exp(X @ state["0.weight"].T + state["0.bias"])
    shares = powers / powers.sum(axis=1, keepdims=True)
    expected = pytest.approx(-np.log(shares[np.arange(len(Y)), Y]).mean(), rel=1e-5)
    assert trainer.evaluate(x, Y).loss == expected
    assert trainer.backward(x, Y) == expected
    gradient = (shares - np.eye(3)[Y]).T @ X
    np.testing.assert_allclose(trainer.grads()["0.weight"].numpy(), gradient, atol=1e-5)
    assert "0.agrad" in trainer.trace(x[:1], Y[:1])


REFUSED = {
    r"1 \(Sigmoid": ((6,), [L.Sigmoid()]),
    r"1 \(Sigmoid\) gives": ((6,), [L.Sigmoid(), L.Dropout(), Relay()]),
    r"1 \(Sigmoid\) gives values": ((2, 6), [L.Sigmoid(), L.AdaptiveAvgPool1d(1), L.Flatten()]),
    r"1 \(Softmax\) normalizes each row": ((2, 6), [L.Softmax(), L.Flatten()]),
    r"1 \(Softmax\) normalizes each line along dim 1": ((1, 6), [L.Softmax(1), L.Flatten()]),
    r"1 \(Hardsigmoid": ((6,), [L.Hardsigmoid()]),
    r"1 \(Softmax.*2 \(Hardtanh": ((6,), [L.Softmax(), L.Hardtanh(0.01, 0.99)]),
    r"1 \(Softmax.*2 \(ReLU": ((6,), [L.Softmax(), L.ReLU()]),
    r"1 \(Softmax.*2 \(Residual": ((6,), [L.Softmax(), L.Residual(L.Dropout())]),
    r"1 \(Softmax.*2 \(Affine": ((6,), [L.Softmax(), L.Affine([1, 2, 3])]),
    r"1 \(Softmax.*3 \(Affine": ((6,), [L.Softmax(), L.Tanh(), L.Affine(-1), L.Softmax()]),
    r"1 \(Softmax.*2 \(Multiply": ((6,), [L.Softmax(), L.Multiply([])]),
    r"1 \(Softmax\) normalizes": ((2, 6), [L.Softmax(), L.Flatten(), L.LogSoftmax()]),
    r"1 \(Sigmoid\) gives values from": ((6,), [L.Sigmoid(), L.Affine(100), L.Tanh()]),
    r"1.body.0 \(Softmax": ((6,), [L.Residual([L.Softmax(), L.Flatten()], L.Softmax())]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_other_fractions_are_refused_by_name(message):
    shape, tail = REFUSED[message]
    with pytest.raises(pg.CapabilityError, match=message):
        trainer_for(*tail, shape=shape)
    trainer_for(*tail, shape=shape, loss="mse")


@pytest.mark.parametrize("last", [L.Sigmoid(), L.Tanh(), L.Affine(100)], ids=repr)
@pytest.mark.parametrize("first", [L.Sigmoid(), L.Softmax()], ids=repr)
def test_binary_cross_entropy_takes_no_bent_fractions_for_logits(first, last):
    with pytest.raises(pg.CapabilityError, match=r"comes from layer 1"):
        trainer_for(first, last, loss="binary_cross_entropy")


@pytest.mark.parametrize(
    "tail",
    [[L.Sigmoid(), L.Linear(3, 3)], [L.Residual(L.Softmax())], [L.Sigmoid(), L.LogSoftmax()]],
)
def test_logits_that_are_made_from_fractions_are_logits(tail):
    trainer = trainer_for(*tail)
    logits = trainer.model.predict(X)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(Y)), Y]
    assert trainer.evaluate(X, Y).loss == pytest.approx(losses.mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("last", "stored"), [(L.Softmax(), "0e4bc025"), (L.Affine(100), "f06504ce")]
)
def test_blobs_from_when_such_outputs_counted_as_logits_still_fit(last, stored):
    model = pg.Sequential(L.Linear(4, 3), L.Softmax(), last, input_shape=4)
    trainer = pg.Trainer(model, pg.SGD(0.1), online=True)
    assert fingerprints(trainer, trainer.snapshot())[2].hex().startswith(stored)


def test_a_checkpoint_of_a_refused_trainer_opens_but_does_not_run(tmp_path, monkeypatch):
    path = tmp_path / "old.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(CrossEntropy, "check", lambda *_: None)
        (old := trainer_for(L.Sigmoid())).save(path)
    trainer = pg.Trainer.load(path)
    trainer.save(path)
    assert weight_bytes(pg.load(path)) == weight_bytes(trainer.model) == weight_bytes(old.model)
    for use in (trainer.fit, trainer.evaluate, lambda *_: pg.export_c(trainer, tmp_path / "c")):
        with pytest.raises(pg.CapabilityError, match="Sigmoid"):
            use(X, Y)


def test_a_prediction_that_is_not_finite_warns_at_the_callers_line():
    model = pg.Sequential(L.Linear(1, 2, bias=False), input_shape=1)
    model[0].weight.value = [[0], [-1e30]]
    with pytest.warns(UserWarning, match="sample 1 holds a NaN or an infinity") as caught:
        assert model.predict([[1], [1e30], [1e30]])[1, 1] == -np.inf
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(pg.NonFiniteError):
        pg.Trainer(model, pg.SGD(0.1)).evaluate([[1e30]], [1])
