"""A float model becomes an int8 one that predicts nearly the same, and goes on learning."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import workloads
from packgrad.core import numpy_kernel
from packgrad.core.kernels.int8 import Int8Kernel
from packgrad.graph.planning.plan import Plan
from packgrad.model.graphs import inference_graph
from packgrad.registry import Layer
from packgrad.registry.layer import named_parameters, walk
from support.firmware import assert_close, random_job
from support.norms import with_statistics


@numpy_kernel
def sine(x, *, out):
    np.sin(x, out=out)


class Sine(Layer):
    def forward(self, tape, x, y):
        tape.write(sine, [x], y)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def chain(*layers, shape=(3, 16)):
    return with_statistics(pg.Sequential(*layers, input_shape=shape))


def conv():
    return L.Conv1d(3, 3, 3, padding=1)


def kernels(model):
    plan = Plan(inference_graph(model, None, 1))
    return [op.kernel for op in plan.graph.ops]


def assert_near(model, converted, x, share=0.03):
    exact = model.predict(x)
    assert np.abs(converted.predict(x) - exact).max() <= share * np.ptp(exact)


MODELS = {
    "har": workloads.har,
    "resnet8": lambda: with_statistics(workloads.resnet8()),
    "ReLU first": lambda: chain(L.ReLU(), conv(), L.ReLU6(), L.Flatten(), L.Linear(48, 4)),
    "ReLU after a pool": lambda: chain(conv(), L.MaxPool1d(2), L.ReLU(), L.Dropout(), conv()),
    "no bias": lambda: chain(L.Linear(16, 5, bias=False), L.ReLU()),
    "a norm that stays": lambda: chain(conv(), L.ReLU(), L.BatchNorm1d(3), L.GroupNorm(1, 3)),
    "curves": lambda: chain(conv(), L.GELU(), L.ConvTranspose1d(3, 2, 2), L.LeakyReLU(), L.Tanh()),
    "plugins": lambda: chain(Sine(), conv(), Sine(), L.Residual([conv(), Sine()]), Sine()),
    "a ReLU in a branch": lambda: chain(conv(), L.Residual([L.ReLU(), conv()])),
    "softmax": lambda: chain(L.Flatten(), L.Linear(48, 4), L.Softmax(), L.Flatten()),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_predicts_nearly_the_same_and_leaves_the_original_alone(name):
    model = MODELS[name]()
    x = noise(9, *model.input_shape)
    before = model.predict(x)
    converted = pg.to_int8(model, x)
    assert_near(model, converted, x)
    assert any(isinstance(kernel, Int8Kernel) for kernel in kernels(converted))
    assert np.array_equal(model.predict(x), before)
    assert not any(layer.precision.given for _, layer in walk(model))


@pytest.mark.parametrize(("name", "ops"), [("har", 7), ("resnet8", 14)])
def test_all_runs_on_bytes_and_relu_is_free(name, ops):
    model = MODELS[name]()
    _, *inner, _ = kernels(pg.to_int8(model, noise(2, *model.input_shape)))
    assert [isinstance(kernel, Int8Kernel) for kernel in inner] == [True] * ops


def test_grids_and_codes_are_those_of_the_rule():
    model, x = chain(L.Linear(16, 5), L.ReLU(), shape=16), noise(21, 16)
    linear, _ = pg.to_int8(model, x)
    weight, bias = model.state_dict().values()
    entry, result = linear.precision.inputs.grid, linear.precision.wires.grid
    assert entry.scale == pytest.approx(np.ptp(x) / 255)
    assert entry.zero == round(x.min() / entry.scale)
    assert result == (pytest.approx((x @ weight.T + bias).max() / 255), 0)
    assert (linear.precision.weights, linear.precision.bias) == ("sym:8/row", "sym_int32:32/row")
    scales = linear.weight.value.scale
    np.testing.assert_allclose(scales, np.abs(weight).max(axis=1) / 127, rtol=1e-6)
    assert np.array_equal(linear.bias.value.scale, np.float32(entry.scale) * scales)
    assert np.all(np.abs(linear.bias.value.numpy() - bias) <= 0.51 * entry.scale * scales)


def test_it_keeps_standardization_classes_and_freezing_and_can_be_saved(tmp_path):
    model = chain(conv(), L.BatchNorm1d(3), L.ReLU(), L.Flatten(), L.Linear(48, 2))
    model.standardize([100, 200, 300], 50).classes = ["a", "b"]
    model[:4].freeze()
    x = noise(20, 3, 16) * 50 + np.array([[100], [200], [300]])
    pg.to_int8(model, x).save(tmp_path / "model.safetensors")
    converted = pg.load(tmp_path / "model.safetensors")
    assert_near(model, converted, x)
    assert converted.classes == ["a", "b"]
    trained = [key for key, p in named_parameters(converted).items() if p.trainable]
    assert trained == ["3.weight", "3.bias"]
    assert_near(model, pg.to_int8(converted, x), x)


@pytest.mark.parametrize("size", [0, 1e-38, 1e-12])
def test_a_row_of_next_to_nothing_keeps_its_bias(size):
    model, x = chain(L.Linear(16, 3), shape=16), noise(20, 16) * 100
    model[0].weight.value, model[0].bias.value = np.full((3, 16), size), [0.013, -0.2, 0]
    assert_near(model, pg.to_int8(model, x), x, 1 / 255)


def test_wires_that_are_dead_or_constant_get_a_grid():
    model = chain(conv(), L.ReLU(), conv())
    model[0].bias.value = np.full(3, -50)
    for x in (noise(4, 3, 16), np.zeros((1, 3, 16)), np.full((1, 3, 16), 7)):
        assert_near(model, pg.to_int8(model, x), x, 0.01)


@pytest.mark.parametrize(
    ("x", "error", "words"),
    [
        (np.zeros((0, 3, 16)), pg.ShapeError, "empty"),
        (np.zeros((2, 16, 3)), pg.ShapeError, "swap its last axes"),
        (np.full((2, 3, 16), np.nan), pg.NonFiniteError, "sample 0 of x"),
        (np.full((2, 3, 16), 1e35), pg.NonFiniteError, "the input runs from"),
        (np.full((2, 3, 16), 1e29), pg.NonFiniteError, "layer 0 runs from"),
        ("x.npy", pg.PackgradError, "x"),
    ],
)
def test_bad_samples_are_refused(x, error, words):
    model = chain(conv())
    model[0].weight.value = np.full((3, 3, 3), 1e20)
    with pytest.raises(error, match=words):
        pg.to_int8(model, x)


def test_only_a_model_is_taken():
    with pytest.raises(pg.PackgradError, match=r"expected a pg\.Sequential, but got Conv1d"):
        pg.to_int8(conv(), noise(1, 3, 16))


def tones(seed, shift):
    """Four pitches in noise. A `shift` detunes them and adds an offset."""
    rng = np.random.default_rng(seed)
    y = np.arange(400) % 4
    phase = (0.5 + 0.5 * (y[:, None] + shift)) * np.arange(32) + rng.uniform(0, 7, (400, 1))
    return (np.sin(phase) + rng.normal(shift, 0.4, phase.shape))[:, None], y


@pytest.fixture(scope="module")
def listener():
    layers = [L.Conv1d(1, 8, 7), L.ReLU(), L.MaxPool1d(2), L.Conv1d(8, 16, 3), L.ReLU()]
    layers += [L.AvgPool1d(11), L.Flatten(), L.Linear(16, 4)]
    model = pg.Sequential(*layers, input_shape=(1, 32))
    pg.Trainer(model, pg.SGD(0.03, 0.9)).fit(*tones(0, 0), 10, 16)
    return model


@pytest.mark.parametrize("part", ["head", "biases", "everything"])
def test_it_adapts_as_well_as_float(listener, part):
    model, tuning, test = listener.copy(), tones(1, 0.6), tones(2, 0.6)
    if part == "head":
        model[:-1].freeze()
    elif part == "biases":
        model.freeze("weight")
    scores = []
    for each in (pg.to_int8(model, tuning[0]), model):
        trainer = pg.Trainer(each, pg.SGD(pg.schedules.Cosine(0.02, 6)))
        before = trainer.evaluate(*test).accuracy
        trainer.fit(*tuning, 6, 1)
        scores.append(trainer.evaluate(*test).accuracy)
        assert scores[-1] > before + 0.2
    assert scores[0] > scores[1] - 0.025


@pytest.mark.slow
def test_exported_c_learns_the_same(tmp_path):
    body = L.Residual([conv(), L.BatchNorm1d(3)])
    model = chain(conv(), L.ReLU(), body, L.MaxPool1d(2), L.Flatten(), L.Linear(24, 3))
    job = random_job(model, classes=True)
    device, host = (pg.Trainer(pg.to_int8(model, job.x), pg.SGD(0.1)) for _ in range(2))
    start = host.model.state_dict()
    assert_close(job.in_c(device, tmp_path), job.in_python(host), start, quantized=True)


def accuracy(model, x, y):
    return (model.predict(x).argmax(axis=1) == y).mean()


@pytest.mark.parametrize("reading", [100, 32767, -1e35])
@pytest.mark.parametrize(("samples", "spoiled"), [(10, 1), (200, 1), (200, 8)])
def test_wild_readings_do_not_coarsen_the_grids(listener, reading, samples, spoiled):
    x, test = tones(1, 0)[0][:samples], tones(2, 0)
    x[:spoiled, 0, 5] = reading
    assert accuracy(pg.to_int8(listener, x), *test) > accuracy(listener, *test) - 0.02 > 0.9


def test_a_rare_loud_class_is_not_clamped():
    model, x = chain(L.Linear(2, 2), shape=2), noise(200, 2)
    model.load_state_dict({"0.weight": [[1, 0], [0, 0]], "0.bias": [-6, 0]})
    x[:6, 0] = 12
    assert (pg.to_int8(model, x).predict(x).argmax(axis=1) == (x[:, 0] < 6)).all()


MEAN, STD = np.array([101300, 0, 22, 0]), np.array([300, 0.05, 8, 0.5])


def weather(*scaling):
    """It tells which of the last two readings lies further above its mean."""
    model, z = pg.Sequential(*scaling, L.Linear(4, 2), input_shape=4), noise(400, 4)
    model[-1].weight.value, model[-1].bias.value = 5 * np.eye(4)[2:], [0, 0]
    return model, z * STD + MEAN, z[:, 2:].argmax(axis=1)


def running_norm():
    norm = L.BatchNorm1d(4)
    norm.running_mean.value, norm.running_var.value = MEAN, STD**2
    return [norm]


@pytest.mark.parametrize(
    "scaling",
    [lambda: [L.Affine(shift=-MEAN), L.Affine(1 / STD)], running_norm],
    ids=["Affine", "BatchNorm"],
)
def test_a_scaling_at_the_start_stays_in_float(scaling):
    model, x, y = weather(*scaling())
    converted = pg.to_int8(model, x[:100])
    assert accuracy(converted, x, y) > 0.98
    assert any(isinstance(kernel, Int8Kernel) for kernel in kernels(converted))


def test_pixels_still_enter_as_codes():
    model = chain(L.Affine(1 / 127.5, -1), conv())
    assert pg.to_int8(model, np.arange(256.0)[:240].reshape(5, 3, 16))[0].precision.inputs.grid


@pytest.mark.parametrize("in_a_layer", [False, True])
def test_outputs_in_their_own_units_stay_in_float(in_a_layer):
    model, x = chain(L.Linear(4, 4), *[L.Affine(STD, MEAN)] * in_a_layer, shape=4), noise(50, 4)
    model[0].weight.value = np.eye(4) if in_a_layer else np.diag(STD)
    model[0].bias.value = np.zeros(4) if in_a_layer else MEAN
    assert np.abs((pg.to_int8(model, x).predict(x) - MEAN) / STD - x).max() < 0.05


def test_a_bad_result_is_refused_and_its_layer_named():
    model, x, y = weather(L.Linear(4, 4), L.Linear(4, 4))
    for layer, gain, bias in ((model[0], STD, MEAN), (model[1], 1 / STD, -MEAN / STD)):
        layer.weight.value, layer.bias.value = np.diag(gain), bias
    x = (x - MEAN) / STD
    assert accuracy(model, x, y) > 0.99
    with pytest.raises(pg.CapabilityError, match=r"another class, mostly through layer 0 \(Lin"):
        pg.to_int8(model, x)
    assert accuracy(pg.to_int8(model, x, check=False), x, y) < 0.7


def test_bad_numbers_are_refused_too():
    model, x = chain(L.Linear(1, 1), shape=1), noise(50, 1) * 30 + 101300
    model.load_state_dict({"0.weight": [[1]], "0.bias": [-101300]})
    with pytest.raises(pg.CapabilityError, match=r"miss the outputs by \d+% .* layer 0"):
        pg.to_int8(model, x)
