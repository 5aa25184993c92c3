"""Heads that grow or are replaced, and the replay store."""

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from support.field import clusters, head_only, net
from support.firmware import state_bytes

X, Y = clusters(120, 4)
OLD, NEW = Y < 3, Y == 3
WILD = (
    np.random.default_rng(0).standard_normal((200, 2, 8)) * np.logspace(-2, 4, 200)[:, None, None]
)
FORMATS = ["float32", "sym:8", "sym:5/8", "asym:3", "asym:7/16", "sym:4/row", "sym_int32:9", "int8"]


def trained(format="float32", *tail):
    model = net(*tail).standardize([0.1, 0], [1, 2])
    model.set_precision(weights="float32" if format == "int8" else format)
    model.classes = ["a", "b", "c"]
    pg.Trainer(model, pg.SGD(0.1)).fit(X[OLD], Y[OLD], 6, 8)
    return pg.to_int8(model, X) if format == "int8" else model


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_an_added_class_is_never_predicted_until_it_is_taught(format, softmax, tmp_path):
    model = trained(format, *[L.Softmax()] * softmax)
    before, weights = model.predict(WILD), model.state_dict()
    model.add_classes("d").add_classes("e")
    assert (model.classes, model.untaught) == (list("abcde"), [3, 4])
    assert all(np.array_equal(model.state_dict()[k][: len(v)], v) for k, v in weights.items())
    model.save(tmp_path / "m")
    for same in (model, pg.load(tmp_path / "m"), pg.Sequential(*model, input_shape=(2, 8))):
        np.testing.assert_allclose(same.predict(WILD)[:, :3], before, rtol=1e-5, atol=1e-7)
        assert np.array_equal(same.predict(WILD).argmax(1), before.argmax(1))
    trainer = pg.Trainer(model, pg.SGD(0.05))
    trainer.trace(X[NEW][:1], Y[NEW][:1])
    trainer.fit(X[OLD], Y[OLD])
    assert model.untaught == [3, 4] and model.predict(WILD).argmax(1).max() < 3
    trainer.fit(X, Y, 25, 4)
    assert model.untaught == [4] and model.predict(WILD).argmax(1).max() < 4
    assert (model.predict(X[NEW]).argmax(1) == 3).mean() > 0.8


def test_a_softmax_on_fixed_grids_gives_a_spare_class_nothing():
    model = pg.to_int8(net(), X)
    grid = model[-1].precision.wires
    tail = L.Softmax().set_precision(arithmetic="int8", inputs=grid, wires="asym:8@0.00390625,0")
    model = pg.Sequential(*model, tail, input_shape=(2, 8))
    before = model.predict(X)
    assert np.array_equal(model.add_classes("d").predict(X), np.pad(before, ((0, 0), (0, 1))))


@pytest.mark.parametrize("format", ["float32", "sym:5/8", "int8"])
def test_only_other_weights_make_a_spare_class_taught(format):
    model = trained(format).add_classes("d", "e")
    model.load_state_dict(state := model.state_dict())
    assert model.untaught == [3, 4]
    state["4.weight"][4, -1] *= -1
    model.load_state_dict(state)
    assert model.untaught == [3]
    with pytest.warns(UserWarning, match="head is frozen"):
        pg.Trainer(model.freeze(), pg.SGD(0.1)).fit(X, Y)


def test_a_failed_batch_teaches_nothing():
    model = trained().add_classes("d")
    with pytest.raises(pg.NonFiniteError):
        pg.Trainer(model, pg.SGD(1e30)).fit(X, Y)
    assert model.untaught == [3]


@pytest.mark.parametrize("format", ["float32", "sym:6/8", "int8"])
def test_a_replaced_head_starts_afresh_and_keeps_the_rest(format):
    model = trained(format, L.Softmax())
    trainer = pg.Trainer(model, pg.AdamW(0.02))
    trainer.fit(X[OLD], Y[OLD])
    features = model[:4].predict(X)
    model.replace_head(3)
    assert not trainer.snapshot().tensors["4.weight.first_moment"].numpy().any()
    assert trainer.snapshot().tensors["0.weight.first_moment"].numpy().any()
    model.freeze().replace_head(["w", "x", "y", "z"])
    trainer.fit(X, Y, 15, 8)
    assert np.array_equal(model[:4].predict(X), features)
    assert model.classes == list("wxyz") and trainer.evaluate(X, Y).accuracy > 0.9


def test_a_convolution_can_be_the_head():
    layers = L.Conv1d(2, 3, 3), L.AdaptiveAvgPool1d(1), L.Flatten()
    model = pg.Sequential(*layers, input_shape=(2, 8))
    before = model.predict(WILD).argmax(1)
    model.add_classes("d")
    assert np.array_equal(model.predict(WILD).argmax(1), before)
    pg.Trainer(model, pg.SGD(0.1)).fit(X, Y)
    assert model.untaught == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.add_classes("a"), "must all differ"),
        (lambda m: m.add_classes(), "needs a name"),
        (lambda m: m.replace_head("abc"), "list of names"),
        (lambda m: m[:4].replace_head(2), "one score for each class"),
        (lambda m: net(L.LayerNorm(3)).add_classes("d"), "LayerNorm"),
        (lambda m: pg.Trainer(m.copy().add_classes("d"), pg.SGD(1), "mse"), "never taught"),
        (lambda m: pg.Trainer(m, pg.SGD(1)).rehearse(1), "no store"),
        (lambda m: pg.Trainer(m, pg.SGD(1), replay=pg.Replay(2)).rehearse(1), "empty"),
        (lambda m: pg.Trainer(m, pg.SGD(1), "mse", replay=pg.Replay(2)), "cross_entropy"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(change, message):
    model = net()
    model.classes = ["a", "b", "c"]
    with pytest.raises(pg.PackgradError, match=message):
        change(model)
    assert np.array_equal(model.predict(X), net().predict(X))


def with_store(model, per_class=4, format="sym:8", **options):
    store = pg.Replay(per_class, format)
    return pg.Trainer(head_only(model), pg.SGD(0.05, 0.5), replay=store, **options)


@pytest.mark.parametrize("format", ["float32", "sym:8", "asym:3", "sym:5/8", "sym:4/row"])
def test_rehearsing_is_training_the_head_on_the_packed_features(format):
    trainer = with_store(trained(), 1, format)
    head = trainer.model[4:].copy()
    trainer.remember(X[:3], Y[:3])
    features = [
        pg.quantize(row[None], format).numpy()[0] for row in trainer.model[:4].predict(X[:3])
    ]
    losses = pg.Trainer(head, trainer.optimizer).fit(features, Y[:3], 5, shuffle=False).loss
    assert trainer.rehearse(5) == pytest.approx(np.mean(losses))
    assert np.array_equal(trainer.model[4].weight.value.data, head[0].weight.value.data)


def test_rehearsing_in_mid_batch_is_refused_and_keeps_the_gradients():
    trainer = pg.Trainer(head_only(trained()), pg.SGD(0.05), replay=pg.Replay(4))
    trainer.remember(X[OLD], Y[OLD])
    trainer.backward(X[OLD], Y[OLD])
    before = state_bytes(trainer)
    with pytest.raises(pg.PackgradError, match="call step before rehearse"):
        trainer.rehearse(1)
    assert state_bytes(trainer) == before


def test_the_first_examples_of_a_known_class_are_a_fair_sample():
    x, kept = np.arange(40.0)[:, None], np.zeros(40)
    model = pg.Sequential(L.Linear(1, 2), input_shape=1)
    for seed in range(150):
        trainer = pg.Trainer(model, pg.SGD(0), seed=seed, replay=pg.Replay(10, "float32"))
        trainer.remember(x, np.zeros(40, int))
        trainer.remember(x[:3], [1, 1, 1])
        kept[trainer.snapshot().tensors["replay.examples"].data[:10, 0].astype(int)] += 1
    assert trainer.replay.counts == [10, 3] and kept.sum() == 1500
    assert ((kept - 37.5) ** 2 / (37.5 * 0.75)).sum() < 73  # chi-squared, at one in a thousand


def numbers_in(trainer):
    """Of a float store whose examples are single numbers: those of class 0."""
    rows = trainer.snapshot().tensors["replay.examples"].data
    return set(rows[: trainer.replay.counts[0], 0].tolist())


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("offered", [3, 10, 14, 200])
@pytest.mark.parametrize(("share", "newest"), [(1, 1), (2, 1), (4, 3), (10, 7)])
def test_a_wearers_examples_are_kept_beside_some_of_the_factorys(share, newest, offered, at_once):
    model = pg.Sequential(L.Linear(1, 2), input_shape=1)
    trainer = pg.Trainer(model, pg.SGD(0), replay=pg.Replay(share, "float32"))
    factory = -np.arange(1.0, offered + 1)[:, None]
    for part in np.array_split(factory, 1 if at_once else 3):
        trainer.remember(part, np.zeros(len(part), int))
    for last in range(1, 9):
        trainer.remember([[last]], [0])
        assert numbers_in(trainer) >= set(range(max(1, last - newest + 1), last + 1))
    trainer.remember(np.ones((300, 1)), np.zeros(300, int))
    assert sum(number < 0 for number in numbers_in(trainer)) == share - newest


def test_a_store_goes_on_taking_examples_when_its_count_can_go_no_higher():
    model = pg.Sequential(L.Linear(1, 2), input_shape=1)
    trainer = pg.Trainer(model, pg.SGD(0), replay=pg.Replay(4, "float32"))
    trainer.remember(np.zeros((4, 1)), [0] * 4)
    (state := trainer.snapshot()).tensors["replay.offered"].data[0] = 2**30 - 1
    trainer.restore(state)
    trainer.remember([[1], [2], [3]], [0] * 3)
    assert numbers_in(trainer) == {0, 1, 2, 3}


def test_rehearsing_is_refused_while_a_known_class_has_no_example():
    trainer = with_store(trained().add_classes("d", "e"))
    trainer.remember(X[NEW], Y[NEW])
    trainer.remember(X[1:2], Y[1:2])
    before = state_bytes(trainer)
    with pytest.raises(pg.PackgradError, match=r"no example of the class\(es\) 'a', 'c', which"):
        trainer.rehearse(1)
    assert state_bytes(trainer) == before
    trainer.remember(X[:3], Y[:3])
    trainer.rehearse(1)
    trainer.learn(X[:1], [4])
    with pytest.raises(pg.PackgradError, match="'e', which"):
        trainer.rehearse(1)


@pytest.mark.parametrize("format", ["float32", "sym:8/16", "int8"])
def test_a_store_keeps_the_old_classes_and_resumes_exactly(format, tmp_path):
    trainer = with_store(trained(format))
    trainer.remember(X[OLD][:40], Y[OLD][:40])
    trainer.model.add_classes("d")
    trainer.save(tmp_path / "t")
    resumed = pg.Trainer.load(tmp_path / "t")
    trainer.remember(X[40:], Y[40:])
    for row in range(40, 120):
        resumed.remember(X[row : row + 1], np.eye(4)[Y[row : row + 1]])
    trainer.rehearse(300)
    resumed.rehearse(100)
    resumed.rehearse(200)
    assert state_bytes(resumed) == state_bytes(trainer)
    assert trainer.evaluate(X, Y).accuracy > 0.9


def test_the_store_counts_in_memory_and_budget():
    trainer, plain = with_store(net(), 50), pg.Trainer(head_only(net()), pg.SGD(0.05, 0.5))
    assert trainer.memory.replay == 3 * 50 * (16 + 4) + 3 * 4 + 4
    assert trainer.memory.ram == plain.memory.ram + trainer.memory.replay
    with pytest.raises(pg.BudgetError, match=r"replay\.examples"):
        with_store(net(), 50, budget=plain.memory.ram)


CHANGES = {
    "weights": lambda model: model.load_state_dict({"0.bias": np.ones(5)}, strict=False),
    "standardization": lambda model: model.standardize(1, 1),
    "precision": lambda model: model[1].set_precision(wires="sym:4"),
    "unfreezing": lambda model: model.unfreeze(),
    "other classes": lambda model: model.replace_head(["x", "b", "c"]),
    "another order": lambda model: model.replace_head(["b", "a", "c"]),
    "fewer classes": lambda model: model.replace_head(2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_stale_store_is_an_error_until_it_is_cleared(change, tmp_path):
    model = net()
    model.classes = ["a", "b", "c"]
    trainer = with_store(model)
    trainer.remember(X[:3], Y[:3])
    CHANGES[change](model)
    trainer.save(tmp_path / "t")
    for stale in (trainer, pg.Trainer.load(tmp_path / "t")):
        calls = stale.rehearse, lambda _, t=stale: t.remember(X[:1], Y[:1])
        for call in (*calls, lambda _, t=stale: pg.export_c(t, tmp_path / "c")):
            with pytest.raises(pg.PackgradError, match="stale"):
                call(1)
        stale.replay.clear()
        stale.remember(X[:3], Y[:3] % stale.model.output_shape[0])
        assert stale.rehearse(2) > 0
