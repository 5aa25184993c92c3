"""A fixed grid and an anomaly threshold hold only as long as what they were made for."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.core.errors import StateError
from packgrad.registry import Precision
from support.firmware import assert_close, random_job
from support.needs import shared

X = np.random.default_rng(0).standard_normal((200, 6), np.float32)


def network(seed=0):
    return pg.Sequential(L.Linear(6, 8), L.ReLU(), L.Linear(8, 3), input_shape=6, seed=seed)


# ---- Loading other weights ----


def test_loaded_logits_outgrow_the_old_grid():
    fresh, tuned = pg.to_int8(network(), X), pg.to_int8(network(), X)
    tuned[:-1].freeze()
    pg.Trainer(tuned, pg.SGD(0.3)).fit(X, X[:, :3].argmax(axis=1), epochs=20)
    expected = tuned.predict(X)
    assert np.ptp(expected) > 3 * np.ptp(fresh.predict(X))
    fresh.freeze().load_state_dict(tuned.state_dict())
    assert np.abs(fresh.predict(X) - expected).max() < 0.01 * np.ptp(expected)
    assert fresh[0].precision == tuned[0].precision


def test_loading_its_own_weights_keeps_every_grid():
    model = pg.to_int8(network(), X)
    before = model.predict(X)
    model.load_state_dict(model.state_dict())
    assert np.array_equal(model.predict(X), before)


def test_weights_of_another_run_free_the_hidden_grids():
    model, other = pg.to_int8(network(), X), network(seed=1)
    other.load_state_dict({key: 4 * value for key, value in other.state_dict().items()})
    with pytest.warns(UserWarning, match=r"in float from layer 0 \(Linear\) on"):
        model.load_state_dict(other.state_dict())
    assert np.abs(model.predict(X) - other.predict(X)).max() < 0.02 * np.ptp(other.predict(X))


# ---- A rectifier that is only a grid ----


def rectified(scale):
    """As a quantizer leaves Linear, ReLU, Linear, ReLU. With a scale of 6/255, they are ReLU6."""
    model = pg.Sequential(L.Linear(6, 8), L.Linear(8, 3), input_shape=6)
    model.load_state_dict({key: 4 * value for key, value in model.state_dict().items()})
    model.set_precision(arithmetic="int8", weights="sym:8/row", wires=f"asym:8@{scale},0")
    model[0].set_precision(inputs="asym:8@0.04,-128")
    return model


def trained(model):
    pg.Trainer(model, pg.SGD(1e-12)).learn(X[:1], [0])
    assert model[-1].precision.wires == "float32"
    return model


def loaded(model):
    model.load_state_dict({"1.bias": model.state_dict()["1.bias"] * 1.0001}, strict=False)
    return model


@pytest.mark.parametrize("scale", [0.1, 6 / 255])
@pytest.mark.parametrize("change", [trained, loaded, lambda model: pg.to_int8(model, X)])
def test_the_rectifier_outlives_its_grid(change, scale, tmp_path):
    before = rectified(scale).predict(X)
    assert 0.1 < (before == 0).mean() < 0.9
    assert (before.max() > 6.1) == (scale == 0.1)
    change(rectified(scale)).save(tmp_path / "model.safetensors")
    after = pg.load(tmp_path / "model.safetensors").predict(X)
    assert np.abs(after - before).max() < 0.05 * before.max()


def test_it_stops_gradients_as_in_pytorch():
    torch = pytest.importorskip("torch")
    model = trained(rectified(0.1))
    x = X[(model.predict(X) == 0).sum(axis=1) == 1][:1]
    trace = pg.Trainer(model, pg.SGD(0.1)).trace(x, [0])
    weight, bias = (torch.tensor(model.state_dict()[f"1.{name}"]) for name in ("weight", "bias"))
    outputs = (torch.tensor(trace["0.fwd"]) @ weight.T + bias.requires_grad_()).relu()
    torch.nn.functional.cross_entropy(outputs.reshape(1, 3), torch.tensor([0])).backward()
    assert 0 < np.count_nonzero(bias.grad) < 3
    np.testing.assert_allclose(trace["1.bias.grad"], bias.grad, atol=1e-6)
    assert pg.to_torch(model)(torch.tensor(X)).min() == 0


def test_outputs_that_were_only_positive_by_chance_can_learn_to_be_negative():
    model = pg.Sequential(L.Linear(6, 1), input_shape=6)
    model[0].bias.value = [4]
    converted = pg.to_int8(model, X)
    assert converted[0].precision.wires.grid.zero == 0
    pg.Trainer(converted, pg.SGD(0.1), "mse").fit(X, np.full((200, 1), -2), epochs=10)
    assert converted.predict(X).mean() < -1.5


@pytest.mark.parametrize("in_float", [False, True])
def test_the_relu_that_onnx_runtime_dropped(in_float):
    pytest.importorskip("onnx")
    model = pg.from_onnx(shared("inputs/relu_as_grid.onnx"))
    x = np.random.default_rng(0).standard_normal((200, *model.input_shape))
    before = model.predict(x)
    if in_float:
        model.set_precision(inputs=None, wires=None, arithmetic=None)
    pg.Trainer(model, pg.SGD(1e-12)).learn(x[:1], [0])
    chosen = before[np.arange(200), model.predict(x).argmax(axis=1)]
    assert (before.max(axis=1) - chosen).max() <= 0.011 * in_float  # two codes


@pytest.mark.slow
def test_exported_c_keeps_the_rectifier(tmp_path):
    device, host = (pg.Trainer(rectified(0.1), pg.SGD(0.01)) for _ in range(2))
    start, job = host.model.state_dict(), random_job(host.model, classes=True)
    job.test_x = X[:20]
    outcome = job.in_c(device, tmp_path)
    assert_close(outcome, job.in_python(host), start, quantized=True)
    assert outcome.predictions.min() == 0


# ---- The anomaly threshold ----

BASIS = np.linalg.qr(np.random.default_rng(0).standard_normal((8, 2)))[0].T


def normal(seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((1000, 2)) @ BASIS + rng.normal(0, 0.004, (1000, 8))


@pytest.fixture
def detector():
    model = pg.Sequential(L.Linear(8, 2, False), L.Linear(2, 8, False), input_shape=8)
    model.load_state_dict({"0.weight": BASIS, "1.weight": BASIS.T})
    trainer = pg.Trainer(model, pg.SGD(0.01), "reconstruction")
    trainer.calibrate(normal(1))
    return trainer


def test_to_int8_keeps_the_rate_of_false_alarms(detector):
    converted = pg.to_int8(detector.model, normal(2))
    scores = pg.Trainer(converted, pg.SGD(0), "reconstruction").score(normal(3))
    assert (scores > detector.model.threshold).mean() > 0.5
    assert 0.002 < (scores > converted.threshold).mean() < 0.03


CHANGES = {
    "model": lambda model: model.set_precision(weights="sym:4"),
    "slice": lambda model: model[1:].set_precision(wires="sym:4"),
    "layer": lambda model: model[0].set_precision(inputs="sym:4"),
    "assignment": lambda model: setattr(model[0], "precision", Precision(weights="sym:4")),
    "there and back": lambda m: m.set_precision(weights="sym:4").set_precision(weights=None),
}


@pytest.mark.parametrize("route", CHANGES)
def test_a_change_of_precision_ends_the_threshold(detector, route, tmp_path):
    model, path = detector.model, tmp_path / "model.safetensors"
    CHANGES[route](model)
    detector.save(path)
    assert model.threshold is model.copy().threshold is pg.load(path).threshold is None
    with pytest.raises(StateError, match="calibrate"):
        pg.export_c(pg.Trainer(model, pg.SGD(0.01), "reconstruction"), tmp_path / "firmware")
    assert detector.calibrate(normal(1)) == model.threshold


def test_what_changes_no_score_keeps_the_threshold(detector):
    model, threshold = detector.model, detector.model.threshold
    model.set_precision(grads="sym:8", saved="sym:8", weights="float32")
    assert model.threshold == pg.fold_batch_norm(model).threshold == threshold
