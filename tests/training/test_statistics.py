"""BatchNorm with every default: batches give its statistics, and single samples leave them be."""

import copy
import ctypes

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.firmware import state_bytes
from support.loaded_firmware import OK, Firmware
from support.trainers import weight_bytes

each_kind = pytest.mark.parametrize("kind", ["conv", "linear", "deep"])


def data(count, seed=0, offset=0, scale=1):
    """The classes differ only in a level, which the statistics of one sample would erase."""
    y = np.arange(count) % 3
    noise = np.random.default_rng(seed).normal(size=(count, 2, 12))
    levels = np.array([[1, 0], [0, 1], [-1, -1]])[y, :, None]
    return (offset + scale * (noise + levels)).astype(np.float32), y


def model_of(kind):
    if kind == "linear":
        body = [L.Flatten(), L.Linear(24, 8), L.BatchNorm1d(8), L.ReLU()]
    else:
        body = []
        for channels in (2, *[8] * 5 * (kind == "deep")):
            body += [L.Conv1d(channels, 8, 1), L.BatchNorm1d(8), L.ReLU()]
        body += [L.AdaptiveAvgPool1d(1), L.Flatten()]
    return pg.Sequential(*body, L.Linear(8, 3), input_shape=(2, 12))


def trained(kind, **scaling):
    model = model_of(kind)
    pg.Trainer(model, pg.SGD(0.01, 0.9)).fit(*data(960, **scaling), epochs=4)
    return model


def accuracy(model, **scaling):
    x, y = data(600, 1, **scaling)
    return np.mean(model.predict(x).argmax(axis=1) == y)


def statistics_of(model):
    return {key: value.tolist() for key, value in model.state_dict().items() if "running" in key}


@each_kind
def test_the_default_trains_as_a_micro_batch_of_32_does(kind):
    together = model_of(kind)
    pg.Trainer(together, pg.SGD(0.01, 0.9), micro_batch=32).fit(*data(960), epochs=4)
    assert weight_bytes(trained(kind)) == weight_bytes(together)
    assert accuracy(together) > 0.95


@each_kind
def test_unscaled_inputs_train_as_well_as_scaled_ones(kind):
    """PyTorch's running mean lags behind the weights here, and gives as little as 34%."""
    unscaled = {"offset": 1000, "scale": 5}
    assert accuracy(trained(kind, **unscaled), **unscaled) > 0.95


@pytest.mark.parametrize("clip", [None, "auto"])
@pytest.mark.parametrize("shape", [(3,), (3, 12)])
def test_fresh_statistics_on_unscaled_data_are_those_of_torch(shape, clip):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(1000, 5, (250, *shape)).astype(np.float32)
    model, twin = pg.Sequential(L.BatchNorm1d(3), input_shape=shape), torch.nn.BatchNorm1d(3)
    pg.Trainer(model, pg.SGD(0, clip=clip), "mse").fit(x, x, shuffle=False)
    for batch in torch.tensor(x).split(32):
        twin(batch)
    for name in ("running_mean", "running_var"):
        np.testing.assert_allclose(model.state_dict()[f"0.{name}"], getattr(twin, name), 1e-4)


STREAMS = {
    "learn": ({}, lambda trainer, x, y: trainer.learn(x, y)),
    "learn, micro-batches": ({"micro_batch": 8}, lambda trainer, x, y: trainer.learn(x, y)),
    "online": ({"online": True}, lambda trainer, x, y: trainer.fit(x, y)),
    "batches of one": ({}, lambda trainer, x, y: trainer.fit(x, y, batch_size=1)),
    "one at a time": ({"micro_batch": 1}, lambda trainer, x, y: trainer.fit(x, y)),
    "backward": ({"micro_batch": 8}, lambda trainer, x, y: trainer.backward(x[:1], y[:1])),
    "one class": ({}, lambda trainer, x, y: trainer.fit(x[:30], y[:30])),
    "class by class": ({}, lambda trainer, x, y: trainer.fit(x, y, shuffle=False)),
}


@pytest.fixture(scope="module", params=["conv", "linear"])
def good_model(request):
    return trained(request.param)


@pytest.mark.parametrize("stream", STREAMS)
def test_single_samples_train_as_on_running_statistics(good_model, stream):
    (x, y), (options, feed) = data(90, 2), STREAMS[stream]
    order = np.argsort(y, kind="stable")
    model, fixed = good_model.copy(), good_model.copy()
    next(layer for layer in fixed if isinstance(layer, L.BatchNorm1d)).statistics = "running"
    for each in (model, fixed):
        feed(pg.Trainer(each, pg.SGD(0.001), **options), x[order], y[order])
    assert statistics_of(model) == statistics_of(good_model)
    assert weight_bytes(model) == weight_bytes(fixed)


@pytest.mark.parametrize(("count", "batch_size", "groups"), [(65, 32, 3), (66, 33, 4), (33, 0, 2)])
def test_by_default_no_sample_is_left_alone(count, batch_size, groups):
    """Every group has the same mean, unless it is the one sample that is left over."""
    model = pg.Sequential(L.BatchNorm1d(1, momentum=0.5), input_shape=(1, 2))
    x = np.ones((count, 1, 2)) * np.resize([0.9, 1.1], count)[:, None, None]
    trainer = pg.Trainer(model, pg.SGD(0), "mse")
    trainer.fit(x, x, 1, batch_size, shuffle=False) if batch_size else trainer.backward(x, x)
    state, left = model.state_dict(), 0.5**groups
    assert state["0.running_mean"] == pytest.approx(1 - left, abs=0.007)
    assert state["0.running_var"] == pytest.approx(left + (1 - left) * 0.0103, abs=2e-4)


@pytest.mark.parametrize("options", [{"online": True}, {"micro_batch": 1}])
def test_fresh_statistics_are_measured_before_single_samples_train(options):
    model, (x, y) = model_of("deep"), data(120, offset=1000, scale=5)
    pg.Trainer(model, pg.SGD(0), **options).fit(x, y)
    for index in (1, 16):
        inputs, norm = model[:index].predict(x), model[index]
        np.testing.assert_allclose(norm.running_mean.value, inputs.mean((0, 2)), 1e-4, 5e-3)
        np.testing.assert_allclose(norm.running_var.value, inputs.var((0, 2)), 1e-2)


def test_statistics_that_weights_have_learned_to_fit_are_not_measured_anew():
    model, (x, y) = model_of("conv"), data(60)
    pg.Trainer(model, pg.SGD(0.01)).learn(x[:5], y[:5])
    pg.Trainer(model, pg.SGD(0.01)).learn(x, y)
    assert statistics_of(model) == statistics_of(model_of("conv"))


@each_kind
def test_memory_is_the_devices_whatever_the_micro_batch(kind):
    options = ({"micro_batch": 1}, {}, {"micro_batch": 4})
    one, usual, four = (pg.Trainer(model_of(kind), pg.SGD(0.1), **o).memory for o in options)
    assert one.layers == usual.layers == four.layers and one.ram == usual.ram == four.ram
    assert one.host < four.host < usual.host
    pg.Trainer(model_of(kind), pg.SGD(0.1), micro_batch=4, budget=one.ram).fit(*data(8))


@pytest.mark.parametrize("options", [{}, {"micro_batch": 1}])
def test_a_checkpoint_and_a_copy_know_whether_the_micro_batch_was_chosen(options, tmp_path):
    trainer = pg.Trainer(model_of("conv"), pg.SGD(0.1), **options)
    trainer.save(tmp_path / "file")
    trainers = [trainer, copy.deepcopy(trainer), pg.Trainer.load(tmp_path / "file")]
    for each in trainers:
        each.fit(*data(12))
    assert state_bytes(trainers[0]) == state_bytes(trainers[1]) == state_bytes(trainers[2])
    assert (statistics_of(trainer.model) == statistics_of(model_of("conv"))) == bool(options)


def test_rehearsing_leaves_the_statistics(good_model):
    trainer = pg.Trainer(good_model.copy(), pg.SGD(0.01), micro_batch=3, replay=pg.Replay(2))
    trainer.remember(*data(6))
    trainer.rehearse(3)
    assert statistics_of(trainer.model) == statistics_of(good_model)


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("scaling", [{}, {"offset": 1000, "scale": 5}])
def test_a_wild_reading_in_every_batch_costs_at_most_two_points(kind, scaling):
    model, (x, y) = trained(kind, **scaling), data(30, 2, **scaling)

    def accuracy_after(x):
        pg.Trainer(tuned := model.copy(), pg.SGD(0.003)).fit(x, y, epochs=30)
        return accuracy(tuned, **scaling)

    usual = accuracy_after(x)
    assert usual > 0.9
    for reading in (32767, -1e30):
        x[3, 0, 7] = x[4, 0, 1] = reading  # Windows overlap.
        assert accuracy_after(x) >= usual - 0.02


@pytest.mark.slow
@pytest.mark.parametrize("online", [False, True])
def test_firmware_never_changes_the_statistics(good_model, online, tmp_path):
    trainer, (x, y) = pg.Trainer(good_model.copy(), pg.SGD(0.001), online=online), data(30, 2)
    firmware, expected = Firmware(trainer, tmp_path), copy.deepcopy(trainer)
    for row in np.argsort(y, kind="stable"):
        sample, lr = (x[row].ctypes, np.eye(3, dtype="f")[y[row]].ctypes), ctypes.c_float(0.001)
        if online or row % 2:
            assert firmware.c.packgrad_learn(*sample, lr, None) == OK
        else:
            assert firmware.c.packgrad_backward(*sample, None) == firmware.step(0.001) == OK
        expected.learn(x[row : row + 1], y[row : row + 1])
    pg.import_c(trainer, firmware.blob())
    assert statistics_of(trainer.model) == statistics_of(good_model)
    np.testing.assert_allclose(trainer.model.predict(x), expected.model.predict(x), 1e-4, 1e-4)
    assert accuracy(trainer.model) >= accuracy(good_model) - 0.02
