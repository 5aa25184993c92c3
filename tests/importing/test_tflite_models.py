"""Published TensorFlow Lite models, from the folder of reference data."""

import numpy as np
import pytest

import packgrad as pg
from support.firmware import Job, run_on_cortex_m4, run_on_host
from support.needs import shared
from support.tflite_files import run_micro, up_to_logits

MLPERF = ["mlperf_kws", "mlperf_resnet", "mlperf_vww"]
INT8 = [*MLPERF, "mlperf_anomaly", "arm_ds_cnn", "arm_micronet", "ei_fomo", "ei_voice"]
INT8 += ["hello_world", "magic_wand", "mcunet_vww", "micro_speech", "person_detect"]
FLOAT = [*MLPERF[1:], "mlperf_anomaly", "arduino_gesture", "hand_sign", "hello_world"]
FLOAT += ["mnist_lstm"]


def with_fresh_logits(name, samples):
    path = shared(f"models/{name}_int8.tflite")
    model, (data, has_softmax) = pg.from_tflite(path), up_to_logits(path.read_bytes())
    return model[:-1] if has_softmax else model, *run_micro(data, samples)


def assert_takes_a_step(model, x):
    before, trainer = model.state_dict(), pg.Trainer(model, pg.SGD(0.1), "mse")
    assert trainer.backward(x[:1], np.ones((1, *model.output_shape))) > 0
    trainer.step()
    assert any((value != before[key]).any() for key, value in model.state_dict().items())


@pytest.mark.parametrize("name", INT8)
def test_int8_files_give_the_codes_of_micro(name, tmp_path):
    model, x, expected = with_fresh_logits(name, 2)
    assert np.array_equal(model.predict(x), expected)
    model.save(tmp_path / "saved")
    assert np.array_equal(pg.load(tmp_path / "saved").predict(x), expected)
    assert_takes_a_step(model, x)


@pytest.mark.parametrize("name", FLOAT)
def test_float_files_give_their_outputs(name):
    model = pg.from_tflite(shared(f"models/{name}_float.tflite"))
    known = np.load(shared(f"models/{name}_float.npz"))
    for part, key in ((model, "y"), (model[:-1], "logits")):
        if key in known:
            assert np.abs(part.predict(known["x"]) - known[key]).max() < 1e-4 * np.ptp(known[key])
    assert_takes_a_step(model, known["x"])


def test_a_hybrid_file_rounds_its_inputs_as_its_source_does():
    model = pg.from_tflite(shared("models/mlperf_kws_hybrid.tflite"))[:-1]
    known = np.load(shared("models/mlperf_kws_hybrid.npz"))
    error = np.abs(model.predict(known["x"]) - known["logits"]).max()
    assert error < 1e-4 * np.ptp(known["logits"])
    assert_takes_a_step(model, known["x"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runner"), [(MLPERF[0], run_on_host), *((name, run_on_cortex_m4) for name in MLPERF)]
)
def test_exported_c_gives_them_too(name, runner, tmp_path):
    model, x, expected = with_fresh_logits(name, 1)
    trainer = pg.Trainer(model.freeze(), pg.SGD(0.1), "mse")
    outcome = Job(x, expected, [0], x).in_c(trainer, tmp_path, runner)
    assert np.array_equal(outcome.predictions, expected)


@pytest.mark.slow
def test_the_lstm_gives_its_outputs_in_exported_c(tmp_path):
    model = pg.from_tflite(shared("models/mnist_lstm_float.tflite"))
    known = np.load(shared("models/mnist_lstm_float.npz"))
    job = Job(known["x"][:1], known["y"][:1], [0], known["x"])
    outcome = job.in_c(pg.Trainer(model, pg.SGD(0.1), "mse"), tmp_path)
    assert np.abs(outcome.predictions - known["y"]).max() < 1e-4 * np.ptp(known["y"])
