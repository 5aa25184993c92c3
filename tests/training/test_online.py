"""`online=True` is a step for each sample, without a stored gradient."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad import workloads
from packgrad.core import numpy_kernel
from packgrad.core.errors import ArgumentError, StateError
from packgrad.graph.planning.plan import Plan
from packgrad.graph.planning.targets import DEVICE, HOST
from packgrad.registry import Layer, Parameter
from packgrad.training import trainer_state
from support.firmware import state_bytes
from support.needs import shared
from support.poison import GUARD, GUARD_BYTE, PoisonedBinding
from support.trainers import labelled, normal, small_model, small_trainer, weight_bytes

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("AdamW", {"eps": 1e-2}),
]


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
@pytest.mark.parametrize("clip", [None, 0.05])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_it_is_torch_with_batches_of_one(name, settings, clip, loss):
    torch = pytest.importorskip("torch")
    model, (x, y) = small_model(), labelled(8)
    twin, losses = pg.to_torch(model), []
    optimizer = getattr(torch.optim, name)(twin.parameters(), 0.02, **settings)
    criterion = getattr(torch.nn.functional, "mse_loss" if loss == "mse" else loss)
    for sample, target in zip(torch.tensor(x), torch.eye(3)[y], strict=True):
        optimizer.zero_grad()
        value = criterion(twin(sample[None]), target[None])
        value.backward()
        for parameter in twin.parameters() if clip else ():
            torch.nn.utils.clip_grad_norm_(parameter, clip)
        optimizer.step()
        losses.append(value.item())
    trainer = pg.Trainer(model, getattr(pg, name)(0.02, **settings, clip=clip), loss, online=True)
    assert trainer.learn(x, y) == pytest.approx(np.mean(losses), rel=1e-5)
    for key, values in model.state_dict().items():
        np.testing.assert_allclose(values, twin.state_dict()[key], 1e-4, 2e-6, err_msg=key)


@pytest.mark.parametrize("weights", ["sym:8", "sym:6/row", "asym:7/16", "sym_int32:10"])
@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("arithmetic", ["float32", "sym_int32"])
def test_packed_weights_get_the_codes_that_a_step_gives(weights, momentum, arithmetic):
    codes = []
    for online in (False, True):
        model = pg.Sequential(L.Linear(40, 32), L.ReLU(), L.Linear(32, 3), input_shape=40)
        model.set_precision(weights=weights, weight_grad_arithmetic=arithmetic)
        start = model.state_dict()["0.weight"]
        optimizer = pg.SGD(0.02, momentum, state="sym:8/16", clip=None)
        pg.Trainer(model, optimizer, online=online).learn(*labelled(9, (40,)))
        codes.append(model.state_dict()["0.weight"])
    assert np.mean(codes[0] != start) > 0.2
    assert np.mean(np.isclose(*codes, rtol=1e-5, atol=0)) > 0.99


@numpy_kernel
def product(a, b, *, out):
    np.multiply(a, b, out=out)


@numpy_kernel
def summed_product(dy, x, weight, *, out):
    np.sum(dy * x * weight, axis=0, out=out)


class SquaredGain(Layer):
    """y = x * weight * weight. Its gradient comes in two terms, and `idle` gets none."""

    def __init__(self):
        super().__init__()
        self.weight = Parameter((4,), init=lambda rng, shape: rng.uniform(1, 2, shape))
        self.idle = Parameter((2,), init=lambda rng, shape: np.ones(shape))

    def output_shape(self, shape):
        return shape

    def forward(self, tape, x, y):
        self.apply(tape, x, tape.wire("half", 4), y)

    def apply(self, tape, source, half, target):
        tape.write(product, [source, self.weight], half)
        tape.write(product, [half, self.weight], target)

    def backward(self, tape, x, y, dy, dx):
        tape.accumulate(summed_product, [dy, x, self.weight], self.weight)
        if dx is not None:
            self.apply(tape, dy, tape.wire("half of dx", 4), dx)
        tape.accumulate(summed_product, [dy, x, self.weight], self.weight)


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_a_plugin_may_accumulate_twice_or_never(name, settings):
    states = []
    for online in (False, True):
        model = pg.Sequential(L.Linear(4, 4), SquaredGain(), L.Linear(4, 3), input_shape=4)
        optimizer = getattr(pg, name)(0.05, **settings, clip=None)
        pg.Trainer(model, optimizer, online=online).learn(*labelled(6, (4,)))
        states.append(model.state_dict())
    for key, expected in states[0].items():
        np.testing.assert_allclose(states[1][key], expected, 1e-4, 1e-6, err_msg=key)


@pytest.mark.parametrize("weights", ["float32", "sym:8", "asym:5/24", "sym:6/row"])
@pytest.mark.parametrize("optimizer", [pg.SGD(0.02, clip=0.5), pg.SGD(0.01, 0.9, 0.1, "sym:7")])
def test_blocks_change_no_byte_and_touch_only_live_ones(weights, optimizer, monkeypatch):
    def trained():
        model = workloads.har().set_precision(weights=weights)
        trainer = pg.Trainer(model, optimizer, online=True)
        trainer.learn(normal(2, 9, 128), [0, 1])
        return state_bytes(trainer)

    roomy = trained()
    like_device = replace(HOST, block_bytes=DEVICE.block_bytes, alignment=DEVICE.alignment)
    monkeypatch.setattr(trainer_state, "Plan", lambda graph: Plan(graph, like_device, 0))
    monkeypatch.setattr(trainer_state, "Binding", PoisonedBinding)
    assert trained() == roomy
    block = PoisonedBinding.latest.block
    assert (block[:GUARD] == GUARD_BYTE).all() and (block[-GUARD:] == GUARD_BYTE).all()


def test_no_gradient_is_stored_or_held_whole():
    model = workloads.mlp().set_precision(weights="sym:8/row")
    memory = pg.Trainer(model, pg.SGD(0.1, clip=1), online=True).memory
    assert (memory.grads, memory.optimizer, memory.flash) == (0, 0, 0)
    assert memory.ram < 1.25 * memory.weights


@pytest.mark.parametrize("online", [False, True])
def test_fit_learn_and_single_steps_agree_and_follow_a_schedule(online):
    def trainer(online):
        return pg.Trainer(small_model(), pg.SGD(pg.schedules.Step(0.1, 1, 0.5)), online=online)

    (x, y), fitted, stepped = labelled(5), trainer(online), trainer(online)
    fitted.fit(x, y, epochs=2, shuffle=False, **({} if online else {"batch_size": 1}))
    for lr in (0.1, 0.05):
        for row in range(5):
            stepped.learn(x[row : row + 1], y[row : row + 1], lr)
    assert state_bytes(fitted) == state_bytes(stepped)
    assert fitted.snapshot().steps == 10


def test_what_needs_a_stored_gradient_is_refused():
    trainer, (x, y) = small_trainer(online=True), labelled()
    for call in (lambda: trainer.backward(x, y), trainer.step, trainer.grads):
        with pytest.raises(StateError, match="call learn"):
            call()
    with pytest.raises(ArgumentError, match="batch_size must be 1, but is 32"):
        trainer.fit(x, y, batch_size=32)
    with pytest.raises(ArgumentError, match="micro_batch must be 1"):
        small_trainer(online=True, micro_batch=2)
    with pytest.raises(ArgumentError, match="online"):
        small_trainer(online="yes")


@pytest.mark.parametrize("optimizer", [pg.SGD(0.05, 0.9, state="sym:8/16"), pg.AdamW()])
def test_every_kind_of_copy_goes_on_byte_for_byte(optimizer, tmp_path):
    model = small_model().set_precision(weights="sym:8/16")
    model[0].freeze()
    trainer = pg.Trainer(model, optimizer, online=True)
    trainer.learn(*labelled(3))
    model.unfreeze()
    trainer.learn(*labelled(3))
    trainer.save(tmp_path / "file")
    copies = [pg.Trainer.load(tmp_path / "file"), trainer.copy_with(1, None)]
    copies.append(pickle.loads(pickle.dumps(trainer)))
    for each in (trainer, *copies):
        each.fit(*labelled())
        assert each.online and state_bytes(each) == state_bytes(trainer)
    assert trainer.snapshot().first_steps["0.weight"] == 3


def test_a_trace_shows_the_gradient_that_the_update_takes():
    model, (x, y) = small_model().set_precision(grads="sym:2"), labelled(1)
    trainer, start = pg.Trainer(model, pg.SGD(1, clip=None), online=True), model.state_dict()
    probes = trainer.trace(x, y)
    trainer.learn(x, y)
    for key, values in model.state_dict().items():
        np.testing.assert_allclose(start[key] - values, probes[f"{key}.grad"], atol=1e-6)


@pytest.mark.parametrize("reading", [np.nan, 1e30])
def test_a_bad_sample_or_loss_changes_nothing(reading):
    model = pg.Sequential(L.Linear(4, 8), L.ReLU(), L.Linear(8, 3), input_shape=4)
    trainer = pg.Trainer(model, pg.SGD(0.01, 0.9, clip=1), "mse", online=True)
    before = state_bytes(trainer)
    with pytest.raises(pg.NonFiniteError):
        trainer.learn(np.full((1, 4), reading), [0])
    assert state_bytes(trainer) == before


@pytest.mark.parametrize("format", ["float32", "sym:8", "sym:8/16", "asym:8/16"])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_a_late_failure_stores_nothing_that_is_not_finite(format, momentum):
    model = pg.Sequential(L.Linear(4, 8, bias=False), L.Linear(8, 3), input_shape=4)
    model[0].weight.value = np.zeros((8, 4))
    model[1].weight.value = 1e10 * normal(3, 8)
    model.set_precision(weights=format)
    trainer = pg.Trainer(model, pg.SGD(0.01, momentum, state=format), online=True)
    before = weight_bytes(model)
    with pytest.raises(pg.NonFiniteError, match=r"update of 0\.weight"):
        trainer.learn(np.full((1, 4), 1e35), [0])
    assert weight_bytes(model)[0] == before[0] and weight_bytes(model) != before
    assert all(np.isfinite(t.numpy()).all() for t in trainer.snapshot().tensors.values())


@pytest.mark.parametrize("reading", [1e4, 1e19, 1e30, 1e37])
def test_the_norm_of_a_huge_gradient_does_not_overflow(reading):
    model = pg.Sequential(L.Linear(50, 2, bias=False), input_shape=50)
    model[0].weight.value = np.zeros((2, 50))
    pg.Trainer(model, pg.SGD(1e-3, clip=1), online=True).learn(np.full((1, 50), reading), [0])
    np.testing.assert_allclose(model.state_dict()["0.weight"], [[1e-4] * 50, [-1e-4] * 50], 1e-4)


@pytest.mark.slow
def test_an_outlier_costs_at_most_two_points_on_uci_har():
    data = np.load(shared("data/uci_har.npz"))
    x, y = data["x_train"][::2], data["y_train"][::2]
    model = workloads.har().standardize(x.mean(axis=(0, 2)), x.std(axis=(0, 2)))
    pg.Trainer(model, pg.AdamW(pg.schedules.Cosine(3e-3, 4))).fit(x, y, epochs=4)

    def accuracy_after(sample, label, optimizer, weights):
        trainer = pg.Trainer(model.copy().set_precision(weights=weights), optimizer, online=True)
        trainer.learn(sample, label)
        # Momentum goes on applying the outlier.
        trainer.learn(x[1::100], y[1::100])
        return trainer.evaluate(data["x_test"][::3], data["y_test"][::3]).accuracy

    for settings in ((pg.SGD(3e-3, clip=1), "sym:8"), (pg.SGD(3e-4, 0.9, clip=1), "float32")):
        usual, wild = accuracy_after(x[:1], y[:1], *settings), x[:1].copy()
        assert usual > 0.8
        for wild[0, 0, 5] in (1e4, 1e30):
            for label in range(6):
                assert accuracy_after(wild, [label], *settings) >= usual - 0.02
