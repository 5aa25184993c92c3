"""A fit of several epochs runs a frozen front once, and must match fits of one epoch each."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.graph.fronts import cut_at_front
from packgrad.graph.passes.verifier import verify
from packgrad.training import front_cache
from support.tensors import stored_bytes

EPOCHS = 3


def data(dtype=np.float32):
    rng = np.random.default_rng(0)
    return rng.standard_normal((23, 3, 20)).astype(dtype), rng.integers(0, 4, 23)


def network(middle=None):
    model = pg.Sequential(
        *(L.Conv1d(3, 6, 3), L.BatchNorm1d(6, statistics="running"), middle or L.ReLU()),
        *(L.Residual([L.Conv1d(6, 6, 3, padding=1)]), L.Flatten(), L.Linear(108, 21), L.Tanh()),
        L.Linear(21, 4),
        input_shape=(3, 20),
    )
    model[:-1].freeze()
    return model


def changed(index, **fields):
    model = network()
    model[index].set_precision(**fields)
    return model


def training(*names):
    return network().unfreeze(*names)


def in_int8():
    model = pg.to_int8(network().unfreeze(), data()[0])
    model.freeze()
    model[-1].unfreeze()
    return model


# How to make each model, and the wire at which its front ends.
MODELS = {
    "float": (network, "6.fwd"),
    "packed wires": (lambda: changed(slice(3, None), wires="asym:3/8"), "6.fwd"),
    "saved input": (lambda: changed(-1, saved="sym:4", rounding="stochastic"), "6.fwd"),
    "stochastic wire": (lambda: changed(5, wires="sym:4", rounding="stochastic"), "3.fwd"),
    "stochastic staging": (
        lambda: changed(5, weights="sym:8", arithmetic="sym_int32", rounding="stochastic"),
        "3.fwd",
    ),
    "dropout": (lambda: network(L.Dropout(0.3)), "1.fwd"),
    "branch that trains": (lambda: training("3.body.0.weight"), "2.fwd"),
    "nothing frozen": (training, None),
    "int8": (in_int8, "5.fwd"),  # its BatchNorm is folded away
}


def state(trainer):
    return {name: stored_bytes(tensor) for name, tensor in trainer.snapshot().tensors.items()}


def trainer_for(model, **options):
    return pg.Trainer(model, pg.SGD(0.05, 0.9), **options)


@pytest.fixture
def front_runs(monkeypatch):
    runs, outputs = [], front_cache.stored_outputs
    monkeypatch.setattr(
        front_cache, "stored_outputs", lambda *args: runs.append(1) or outputs(*args)
    )
    return runs


@pytest.mark.parametrize("options", [{}, {"micro_batch": 5}, {"online": True}], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_the_bytes_are_those_of_single_epochs(name, options, front_runs):
    make, border = MODELS[name]
    cached, plain = (trainer_for(make(), **options) for _ in range(2))
    x, y = data(np.float64 if "micro_batch" in options else np.float32)
    fitting = {"batch_size": 1 if "online" in options else 7, "validation": (x[:5], y[:5])}
    expected = [plain.fit(x, y, **fitting) for _ in range(EPOCHS)]
    assert not front_runs
    history = cached.fit(x, y, EPOCHS, **fitting)
    assert len(front_runs) == (border is not None)
    assert state(cached) == state(plain)
    assert history.loss == [each.loss[0] for each in expected]
    assert history.validation[-1].loss == expected[-1].validation[0].loss


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name][1]])
def test_the_cut_is_at_the_last_repeatable_wire(name):
    make, border = MODELS[name]
    plan = trainer_for(make()).plan
    for graph in (plan.recorded, plan.graph):
        front, head = cut_at_front(graph)
        verify(front)
        verify(head)
        assert front.outputs["y"] is head.inputs["x"]
        assert head.inputs["x"].name == border
        assert [*front.ops, *head.ops] == list(graph.ops)
        assert not front.written()
        assert not front.stored.keys() & head.stored.keys()


def write_in_place(model, x):
    model[0].weight.value.data[...] *= 2


def shift_samples(model, x):
    x[:] = np.roll(x, 1, axis=2)


@pytest.mark.parametrize(
    "change",
    [
        write_in_place,
        shift_samples,
        lambda model, x: model.unfreeze(),
        lambda model, x: model[5].unfreeze(),
        lambda model, x: model[0].set_precision(weights="sym:3"),
        lambda model, x: model.load_state_dict({k: v / 2 for k, v in model.state_dict().items()}),
    ],
)
def test_a_callback_may_change_the_model_or_the_samples(change):
    class Changing(pg.callbacks.Callback):
        def on_epoch_end(self, fit):
            if fit.trainer.epoch == 1:
                change(fit.trainer.model, x)

    states = []
    for calls in (1, EPOCHS):
        (x, y), trainer = data(), trainer_for(network())
        for _ in range(calls):
            trainer.fit(x, y, EPOCHS // calls, 7, callbacks=[Changing()])
        states.append(state(trainer))
    assert states[0] == states[1]


def test_an_interrupted_fit_resumes_from_a_file(tmp_path):
    class Interrupting(pg.callbacks.Callback):
        def on_epoch_end(self, fit):
            raise KeyboardInterrupt

    stopped, whole = trainer_for(network()), trainer_for(network())
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(*data(), EPOCHS, 7, callbacks=[Interrupting()])
    stopped.save(tmp_path / "trainer")
    resumed = pg.Trainer.load(tmp_path / "trainer")
    resumed.fit(*data(), EPOCHS - 1, 7)
    whole.fit(*data(), EPOCHS, 7)
    assert state(resumed) == state(whole)


def test_a_sample_that_overflows_in_the_front_fails_after_the_steps_before_it():
    x, y = data()
    x[20], outcomes = 3e38, []
    for epochs in (1, EPOCHS):
        model = changed(0, wires="sym:8")
        model[0].weight.value = np.ones((6, 3, 3))
        trainer = trainer_for(model)
        with pytest.raises(pg.NonFiniteError, match="sample 20") as failure:
            trainer.fit(x, y, epochs, 7, shuffle=False)
        outcomes.append((state(trainer), str(failure.value), trainer.snapshot().steps))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][2] == 2


@pytest.mark.parametrize(("spare", "runs"), [(0, 1), (-1, 0)])
def test_nothing_is_kept_past_the_cap(spare, runs, front_runs, monkeypatch):
    monkeypatch.setattr(front_cache, "MOST_BYTES", 23 * 21 * 4 + spare)
    trainer_for(network()).fit(*data(), EPOCHS)
    assert len(front_runs) == runs
