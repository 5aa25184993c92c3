import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import workloads
from packgrad.model import samples
from support.needs import ROOT
from support.trainers import (
    grad_bytes,
    labelled,
    normal,
    small_model,
    small_trainer,
    weight_bytes,
)

X, Y = labelled()
float_and_packed = pytest.mark.parametrize("packed", [False, True], ids=["float", "packed"])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def twin_of(torch, model):
    layers = (getattr(torch.nn, type(layer).__name__)(**layer.arguments) for layer in model)
    twin = torch.nn.Sequential(*layers)
    twin.load_state_dict({key: torch.tensor(value) for key, value in model.state_dict().items()})
    return twin.double()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.detach().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("micro_batch", [1, 3, 64])
@pytest.mark.parametrize("softmax", [False, True], ids=["logits", "softmax"])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"momentum": 0.9}, {"weight_decay": 0.1}, {"momentum": 0.5, "weight_decay": 0.1}],
    ids=str,
)
def test_a_training_run_matches_pytorch(torch, settings, loss, softmax, micro_batch):
    model = small_model(*[L.Softmax(dim=-1)] * softmax)
    twin, targets = twin_of(torch, model), normal(len(X), 3) if loss == "mse" else Y
    trainer = pg.Trainer(model, pg.SGD(0.05, **settings), loss, micro_batch)
    history = trainer.fit(X, targets, epochs=3, batch_size=8, shuffle=False)

    optimizer, functional = (
        torch.optim.SGD(twin.parameters(), 0.05, **settings),
        torch.nn.functional,
    )
    for found in history.loss:
        total = 0
        for x, y in zip(torch.tensor(X).split(8), torch.tensor(targets).split(8), strict=True):
            out = twin(x.double())
            if loss == "mse":
                value = functional.mse_loss(out, y.double())
            else:
                value = functional.cross_entropy(out.log() if softmax else out, y)
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            total += value * len(x) / len(X)
        assert_close(found, total)
    assert trainer.epoch == len(history.loss) == 3
    for key, expected in twin.state_dict().items():
        assert_close(model.state_dict()[key], expected)


def test_a_trace_matches_pytorch(torch):
    trainer = small_trainer()
    twin, wires = twin_of(torch, trainer.model), [torch.tensor(X[:1]).double()]
    for layer in twin:
        wires.append(layer(wires[-1]))
        wires[-1].retain_grad()
    torch.nn.functional.cross_entropy(wires[-1], torch.tensor(Y[:1])).backward()
    expected = {f"{key}.grad": p.grad for key, p in twin.named_parameters()}
    for index, wire in enumerate(wires[1:]):
        expected |= {f"{index}.fwd": wire, f"{index}.agrad": wire.grad}
    expected["lossgrad"] = wires[-1].grad
    trace = trainer.trace(X[:1], Y[:1])
    assert trace.keys() == expected.keys()
    for key, values in trace.items():
        assert values.shape == expected[key].shape
        assert_close(values, expected[key])


@pytest.mark.parametrize("format", ["sym:8", "sym:6/16", "asym:8/16"])
def test_packed_momentum_follows_the_rule(format):
    model = small_model().set_precision(weights=format)
    trainer = pg.Trainer(model, pg.SGD(0.1, 0.9, 0.01, state=format, rounding="half_away"))
    velocities = dict.fromkeys(model.state_dict(), np.float32(0))
    for _ in range(5):
        trainer.backward(X[:4], Y[:4])
        weights, grads = model.state_dict(), trainer.grads()
        trainer.step()
        for key, p in weights.items():
            h = grads[key].numpy() / 4 + 0.01 * p
            v = velocities[key] = pg.quantize(0.9 * velocities[key] + h, format).numpy()
            expected = pg.quantize(p - 0.1 * v, format).numpy()
            np.testing.assert_array_equal(model.state_dict()[key], expected)


@float_and_packed
@pytest.mark.parametrize("micro_batch", [1, 3])
def test_fit_is_backward_and_step_whatever_is_read_between(packed, micro_batch):
    fitted, stepped = (small_trainer(packed, micro_batch=micro_batch) for _ in range(2))
    fitted.fit(X, Y, epochs=2, batch_size=8, shuffle=False, validation=(X, Y))
    for start in [0, 8, 16] * 2:
        stepped.backward(X[start : start + 8], Y[start : start + 8])
        stepped.trace(X[:1], Y[:1]), stepped.evaluate(X, Y), stepped.grads(), stepped.memory
        stepped.step()
    assert weight_bytes(fitted.model) == weight_bytes(stepped.model)
    assert grad_bytes(stepped) == grad_bytes(small_trainer(packed))


@float_and_packed
def test_the_same_seed_gives_the_same_bytes_however_the_epochs_are_split(packed):
    def run(seed, *epochs):
        trainer = small_trainer(packed, seed=seed)
        for count in epochs:
            trainer.fit(X, Y, count, batch_size=6)
        return weight_bytes(trainer.model)

    assert run(1, 3) == run(1, 1, 0, 2) != run(2, 3)


def mapped(array, folder):
    np.save(path := folder / f"{array.ndim}.npy", array)
    return np.load(path, mmap_mode="r")


def unaligned(array, _):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    **{kind: lambda a, _, kind=kind: a.astype(kind) for kind in ("f8", "f2", ">f4", "u1", "i8")},
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a, _: a[::-1].copy()[::-1],
    "list": lambda a, _: a.tolist(),
    "unaligned": unaligned,
    "memmap": mapped,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("piece_bytes", [700, 2000])
def test_any_form_of_array_gives_the_same_bytes(form, one_hot, piece_bytes, tmp_path, monkeypatch):
    whole = np.abs(3 * X).round()
    plain, other = (small_trainer(True, micro_batch=3) for _ in range(2))
    expected = plain.fit(whole, Y, epochs=2, batch_size=7).loss
    monkeypatch.setattr(samples, "PIECE_BYTES", piece_bytes)
    targets = np.eye(3, dtype=np.float32)[Y] if one_hot else Y
    x, y = (FORMS[form](array.copy(), tmp_path) for array in (whole, targets))
    assert other.fit(x, y, epochs=2, batch_size=7).loss == expected
    assert weight_bytes(other.model) == weight_bytes(plain.model)
    np.testing.assert_array_equal(other.model.predict(x), plain.model.predict(whole))
    np.testing.assert_array_equal(x, whole)
    np.testing.assert_array_equal(y, targets)


@pytest.mark.parametrize("micro_batch", [1, 4])
def test_evaluate_gives_the_scores_worked_out_by_hand(micro_batch):
    trainer = pg.Trainer(pg.Sequential(L.ReLU(), input_shape=4), pg.SGD(0), micro_batch=micro_batch)
    result = trainer.evaluate(np.eye(4)[[0, 0, 1, 1, 1, 0]], [0, 0, 0, 1, 1, 2])
    assert result.confusion.tolist() == [[2, 1, 0, 0], [0, 2, 0, 0], [1, 0, 0, 0], [0] * 4]
    assert result.loss == pytest.approx(np.log(np.e + 3) - 4 / 6)
    scores = (result.accuracy, result.precision, result.recall, result.f1)
    assert scores == pytest.approx((4 / 6, 4 / 9, 5 / 9, (2 / 3 + 4 / 5) / 3))


def test_regression_has_a_loss_and_no_scores():
    trainer, y = small_trainer(loss="mse"), normal(len(X), 3)
    [result] = trainer.fit(X, y, validation=(X, y)).validation
    assert result.loss == pytest.approx(np.mean((trainer.model.predict(X) - y) ** 2), rel=1e-5)
    assert result.accuracy is None


def test_who_still_trains_keeps_its_momentum_and_who_is_unfrozen_starts_afresh():
    trainer = small_trainer()
    model, velocities = trainer.model, {}
    for change in (model.unfreeze, model[0].freeze, model.unfreeze, model[5].freeze):
        change()
        trainer.backward(X, Y)
        before, grads = model.state_dict(), trainer.grads()
        trainer.step()
        velocities = {k: 0.9 * velocities.get(k, 0) + g.numpy() / len(X) for k, g in grads.items()}
        for key, after in model.state_dict().items():
            np.testing.assert_allclose(
                after, before[key] - 0.05 * velocities.get(key, 0), atol=1e-6
            )
    assert list(velocities) == ["0.weight", "0.bias", "4.weight", "4.bias"]


def test_reading_gradients_or_memory_costs_no_momentum():
    trainer, twin = small_trainer(), small_trainer()
    trainer.fit(X, Y)
    trainer.model[0].freeze()
    assert "0.weight" not in trainer.grads()
    assert trainer.memory.grads < twin.memory.grads
    trainer.model.unfreeze()
    trainer.fit(X, Y)
    twin.fit(X, Y, epochs=2)
    assert weight_bytes(trainer.model) == weight_bytes(twin.model)


CHANGES = {
    "freeze": lambda model: model[:4].freeze(),
    "trainable": lambda model: setattr(model[5].bias, "trainable", False),
    "weights": lambda model: model.set_precision(weights="sym:8"),
    "grads": lambda model: model[5].set_precision(grads="asym:4"),
    "wires": lambda model: model[1].set_precision(wires="sym:4"),
}
NEW_VALUES = {
    "load": lambda model: model.load_state_dict(small_model(seed=1).state_dict()),
    "standardize": lambda model: model.standardize(1, 2),
}


@pytest.mark.parametrize("change", CHANGES | NEW_VALUES)
def test_a_change_takes_effect_at_the_next_batch(change):
    old = small_trainer()
    (CHANGES | NEW_VALUES)[change](old.model)
    new = pg.Trainer(old.model.copy(), old.optimizer)
    assert old.memory == new.memory
    assert old.fit(X, Y, batch_size=4).loss == new.fit(X, Y, batch_size=4).loss
    assert weight_bytes(old.model) == weight_bytes(new.model)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_backward_and_step_is_an_error(change):
    trainer = small_trainer()
    trainer.backward(X, Y)
    CHANGES[change](trainer.model)
    before = weight_bytes(trainer.model)
    with pytest.raises(pg.PackgradError, match="between backward and step"):
        trainer.step()
    assert weight_bytes(trainer.model) == before
    assert not any(gradient.numpy().any() for gradient in trainer.grads().values())


INTERRUPTED = """
import signal
from support.trainers import labelled, small_trainer, weight_bytes

signal.signal(signal.SIGINT, signal.default_int_handler)
x, y = labelled(5000)
trainer, replay = small_trainer(True), small_trainer(True)
trainer.optimizer.lr = lambda epoch: (epoch == 1 and print("running", flush=True)) or 0.05
try:
    trainer.fit(x, y, epochs=10**6, batch_size=50, shuffle=False)
except KeyboardInterrupt:
    replay.fit(x, y, epochs=trainer.epoch, batch_size=50, shuffle=False)
    for start in range(0, len(x), 50):
        if weight_bytes(replay.model) == weight_bytes(trainer.model):
            break
        replay.backward(x[start : start + 50], y[start : start + 50])
        replay.step()
    for each in (trainer, replay):
        each.fit(x[:100], y[:100], shuffle=False)
    print(weight_bytes(replay.model) == weight_bytes(trainer.model))
"""


def test_ctrl_c_stops_fit_after_a_whole_step():
    paths = [str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-c", INTERRUPTED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.02)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0].endswith("True\n")
        finally:
            child.kill()


def test_fit_trains_while_another_thread_holds_the_gil():
    trainer, data, done = small_trainer(), labelled(5000), threading.Event()
    bias = memoryview(trainer.model[5].bias.value.data)

    def train():
        while not done.is_set():
            trainer.fit(*data, batch_size=1)

    def changes_while_we_hold_the_gil():
        time.sleep(0.001)
        before = bias.tobytes()
        return any(bias.tobytes() != before for _ in range(20_000))

    thread, interval = threading.Thread(target=train), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that no thread is ever made to give the GIL up
    try:
        thread.start()
        assert any(changes_while_we_hold_the_gil() for _ in range(500))
    finally:
        done.set()
        sys.setswitchinterval(interval)
        thread.join()


def test_the_packed_mlp_trains_in_180_kib():
    model = workloads.mlp()
    trainer = pg.Trainer(model, workloads.PROFILES["packed"].apply(model))
    assert 3 * 50_890 < trainer.memory.total <= 180 * 1024
    history = trainer.fit(*labelled(32, [784]), epochs=5, batch_size=8)
    assert history.loss[-1] < history.loss[0] / 2


@pytest.mark.parametrize("value", [0, 0.25, -3])
@pytest.mark.parametrize("format", ["sym:8", "asym:8", "sym:8/8", "asym:8/8"])
def test_zero_and_constant_tensors_round_trip_and_then_learn(format, value):
    model = pg.Sequential(L.Linear(5, 3), input_shape=5).set_precision(weights=format, grads=format)
    model.load_state_dict({"0.weight": np.full((3, 5), value), "0.bias": np.full(3, value)})
    np.testing.assert_allclose(model[0].weight.value.numpy(), value, rtol=1e-6)
    trainer, data = pg.Trainer(model, pg.SGD(0.1, 0.9, state=format)), labelled(60, [5])
    trainer.fit(np.zeros((3, 5)), [0, 1, 2])
    trainer.fit(*data, epochs=20, batch_size=10)
    assert trainer.evaluate(*data).accuracy > 0.9
