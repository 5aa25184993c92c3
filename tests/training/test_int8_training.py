"""An int8 model trains: straight through its rounding, and with its head's output set free."""

import numpy as np
import pytest

import packgrad as pg
from support.firmware import assert_close, random_job
from support.int8_cases import HIDDEN, INPUT, LOGITS, int8_model

rng = np.random.default_rng(0)


def test_the_gradient_passes_where_the_output_was_not_clamped():
    torch = pytest.importorskip("torch")
    model, x = int8_model(), rng.standard_normal((1, 2, 8, 8), np.float32)
    trace = pg.Trainer(model, pg.SGD(0.1)).trace(x, [1])
    p = {key: torch.tensor(value, requires_grad=True) for key, value in model.state_dict().items()}

    def on_grid(exact, name, ends=True):
        seen = torch.tensor(trace[name]).reshape(exact.shape)
        inside = (seen > 0) & (seen < float(HIDDEN.decode(np.array(127))))
        assert (exact.clamp(0, 255 * HIDDEN.scale) - seen).abs().max() <= HIDDEN.scale
        return seen + (exact - exact.detach()) * (inside if ends else 1)

    conv2d, entered = torch.nn.functional.conv2d, torch.tensor(INPUT.decode(INPUT.encode(x)))
    first = on_grid(conv2d(entered, p["0.weight"], p["0.bias"], 2, 1), "0.fwd")
    second = on_grid(conv2d(first, p["2.weight"], p["2.bias"], 1, 1), "2.fwd")
    logits = on_grid(second.mean((2, 3)), "4.fwd", ends=False) @ p["6.weight"].T + p["6.bias"]
    torch.nn.functional.cross_entropy(logits, torch.tensor([1])).backward()
    assert first.max() == HIDDEN.decode(np.array(127))
    for key, parameter in p.items():
        assert parameter.grad.any()
        np.testing.assert_allclose(trace[f"{key}.grad"], parameter.grad, rtol=1e-4, atol=1e-6)


def test_logits_stay_on_their_grid_until_training_begins_and_then_outgrow_it(tmp_path):
    model, x = int8_model(frozen=6), rng.standard_normal((8, 2, 8, 8))
    before = model[:-1].predict(x)
    assert np.array_equal(before, LOGITS.decode(LOGITS.encode(before)))
    trainer = pg.Trainer(model, pg.SGD(0.5))
    memory = trainer.memory
    trainer.evaluate(x, [0] * 8)
    assert np.array_equal(model[:-1].predict(x), before)
    trainer.fit(x, [0] * 8, epochs=30)
    assert model[:-1].predict(x).max() > 3 * 127 * LOGITS.scale
    assert trainer.memory == memory
    model.save(tmp_path / "model.safetensors")
    assert np.array_equal(pg.load(tmp_path / "model.safetensors").predict(x), model.predict(x))


def test_a_frozen_model_keeps_its_logits_on_their_grid():
    model = int8_model().freeze()
    pg.Trainer(model, pg.SGD(0.5)).backward(rng.standard_normal((1, 2, 8, 8)), [0])
    assert model[6].precision.wires == LOGITS.format


@pytest.mark.parametrize("standardized", [False, True])
def test_the_firmware_holds_the_sample_only_as_bytes(standardized):
    model = int8_model((3, 64, 64), frozen=6)
    if standardized:
        model.standardize([1, 2, 3], 2)
    memory = pg.Trainer(model, pg.SGD(0.1), budget=18_000).memory
    assert memory.activations >= 3 * 64 * 64 + 4 * 32 * 32


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [0, 2, 6])
def test_exported_c_learns_the_same(frozen, tmp_path):
    device, host = (
        pg.Trainer(int8_model(frozen=frozen).standardize([0.1, -0.2], [1, 2]), pg.SGD(0.1, 0.9))
        for _ in range(2)
    )
    start, job = host.model.state_dict(), random_job(host.model, classes=True)
    assert_close(job.in_c(device, tmp_path), job.in_python(host), start, quantized=True)
    assert device.model[6].precision.wires == "float32"


@pytest.mark.slow
def test_exported_c_predicts_on_the_grid_until_it_has_learned(tmp_path):
    model = int8_model(frozen=6)[:-1]
    job = random_job(model, classes=True)
    expected, job.order = model.predict(job.test_x), []
    outcome = job.in_c(pg.Trainer(model, pg.SGD(0.1)), tmp_path)
    assert np.array_equal(outcome.predictions, expected)
