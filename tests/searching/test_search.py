import json

import numpy as np
import pytest

import packgrad as pg
from packgrad import layers as L
from packgrad.registry import Capabilities
from packgrad.searching import Configuration, search
from support.searches import SWEEP, blobs, sgd, small_model, weights

VALIDATION = blobs(90, seed=1)


def by_hand(configuration, seed, epochs, budget=None):
    model = small_model().set_precision(**configuration.precision)
    if configuration.keep_frozen_weights:
        model = small_model().set_precision(**configuration.precision | {"weights": None})
        model[configuration.freeze :].set_precision(weights=configuration.precision["weights"])
    model[: configuration.freeze].freeze()
    if configuration.bias_only:
        model.freeze("weight")
    momentum = 0.9 if configuration.momentum is None else 0
    lr = (
        0.05 * {(False, 0.9): 1, (False, 0): 10, (True, 0): 10 / 32}[configuration.online, momentum]
    )
    optimizer = pg.SGD(lr, momentum, state=configuration.state or "float32")
    trainer = pg.Trainer(model, optimizer, seed=seed, budget=budget, online=configuration.online)
    trainer.fit(*blobs(), epochs)
    return trainer


@pytest.fixture(scope="module")
def result():
    return search(small_model(), sgd(), *blobs(), VALIDATION, budget=5000, epochs=5, seeds=[7, 3])


def test_every_row_is_what_training_by_hand_gives(result):
    assert {(row.epochs, row.seeds) for row in result} == {(1, 1), (5, 2)}
    for row in result:
        trainers = [by_hand(row.configuration, s, row.epochs, 5000) for s in [7, 3][: row.seeds]]
        scores = [trainer.evaluate(*VALIDATION).accuracy for trainer in trainers]
        assert row.score == pytest.approx(np.mean(scores))
        assert row.spread == pytest.approx(np.std(scores, ddof=1) if row.seeds > 1 else 0)
        assert (row.ram, row.total) == (trainers[0].memory.ram, trainers[0].memory.total)
        assert row.ram <= 5000


def test_the_best_has_the_bytes_of_an_unbroken_run(result):
    best = result.best
    assert type(best) is pg.Trainer
    assert (best.epoch, best.budget) == (5, 5000)
    assert result.best_row.score == max(row.score for row in result if row.epochs == 5) > 0.8
    assert best.evaluate(*VALIDATION).accuracy >= result.best_row.score
    again = by_hand(result.best_row.configuration, best.seed, 5, 5000)
    assert weights(best.model) == weights(again.model)


def test_deep_packed_and_shallow_precise_training_are_both_tried(result):
    tried = {(row.frozen, row.configuration.precision.get("weights")) for row in result}
    assert {("nothing", "sym:4/64"), ("layers 0-2", None), ("all but biases", None)} <= tried
    assert len({row.frozen for row in result if row.epochs == 5}) > 1


def test_the_front_holds_the_rows_that_none_beats(result):
    for row in result:
        rivals = [r for r in result if r.ram <= row.ram and r.score >= row.score]
        assert row.pareto == all((r.ram, r.score) == (row.ram, row.score) for r in rivals)


def test_a_result_prints_plots_and_becomes_json(result, tmp_path):
    assert f"{result.best_row.ram:,}" in str(result)
    assert "90 samples that were given" in str(result)
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    chosen = plain["rows"][plain["best"]]["configuration"]
    assert Configuration(**chosen) == result.best_row.configuration
    pytest.importorskip("matplotlib").use("agg")
    figure = result.plot(tmp_path / "front.png")
    assert list(figure.axes[0].lines[0].get_xdata()) == sorted(r.ram for r in result if r.pareto)
    assert (tmp_path / "front.png").read_bytes().startswith(b"\x89PNG")


def test_model_and_optimizer_are_unchanged_and_frozen_layers_stay_frozen():
    model, optimizer = small_model(), sgd()
    model[3].freeze()
    found = search(model, optimizer, *blobs(), budget=4000, epochs=2)
    assert (weights(model), optimizer) == (weights(small_model()), sgd())
    assert model[0].weight.trainable
    assert not model[0].precision.given
    assert weights(found.best.model)["3.weight"] == weights(model)["3.weight"]
    assert not found.best.model[3].bias.trainable
    assert found.validation == "24 of the 120 samples, the last 20% of each class"


def test_a_layer_without_packed_gradients_keeps_float_ones():
    class Plain(L.Linear):
        capabilities = Capabilities()

    model = pg.Sequential(L.Linear(8, 48), L.ReLU(), Plain(48, 3), input_shape=8)
    found = search(model, sgd(), *blobs(), epochs=1)
    assert not any(row.failure for row in found)
    assert any(row.frozen == "nothing" and "grads" in row.configuration.precision for row in found)


@pytest.mark.parametrize("configurations", [None, SWEEP])
def test_the_least_budget_that_the_error_gives_is_exact(configurations):
    def run(budget):
        options = {"budget": budget, "epochs": 1, "configurations": configurations}
        return search(small_model(), sgd(), *blobs(), **options)

    with pytest.raises(pg.BudgetError) as caught:
        run(10)
    least = caught.value.least
    assert f"{least:,}" in str(caught.value)
    assert run(least).best.memory.ram == least
    with pytest.raises(pg.BudgetError):
        run(least - 1)


def test_a_sweep_has_a_row_for_each_configuration_with_its_reason():
    sweep = [{}, {"freeze": 2, "lr": 3e38}, {"freeze": 4}, Configuration(freeze=2)]
    found = search(small_model(), sgd(), *blobs(), budget=5000, epochs=3, configurations=sweep)
    for row, reason in zip(found, ["over the budget", "diverged", "nothing to"], strict=False):
        assert reason in row.failure
        assert (row.score, row.pareto) == (None, False)
        assert reason in str(found)
    assert (found[3].failure, found[3].epochs, found.best_row) == (None, 3, found[3])
    json.dumps(found.to_dict(), allow_nan=False)


def test_if_all_diverge_the_rows_remain_and_best_says_why():
    x, y = blobs()
    found = search(small_model(), sgd(3e38), 1e6 * x, y, epochs=2)
    assert all("diverged" in row.failure for row in found)
    with pytest.raises(pg.NonFiniteError, match="lower lr"):
        _ = found.best


def test_regression_is_scored_by_negative_loss():
    x, _ = blobs()
    data = x, x[:, :3] / 2
    found = search(small_model(), sgd(), *data, data, epochs=2, loss="mse", configurations=[{}])
    error = np.mean((found.best.model.predict(x) - data[1]) ** 2)
    assert (found.metric, found[0].score) == ("negative loss", pytest.approx(-error, rel=1e-4))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "differ"),
        ({"epochs": 0}, "epochs"),
        ({"executor": 2}, "Executor"),
        ({"configurations": []}, "empty"),
        ({"configurations": {"freeze": 1}}, "a list"),
        ({"configurations": [{"wieghts": "sym:8"}]}, "try weights"),
        ({"configurations": [{"freeze": 9}]}, "9 layers"),
        ({"configurations": [{"window": 2}]}, "list of layer numbers"),
        ({"configurations": [{"window": [4]}]}, "layers 0 to 3"),
        ({"configurations": [{"window": [0], "freeze": 1}]}, "layers 1 to 3"),
        ({"configurations": [{"window": [0], "bias_only": True}]}, "one of the two"),
        ({"configurations": [{"lr_factor": -1}]}, "lr_factor"),
        ({"validation": (np.zeros((2, 7)), [0, 1])}, "in the validation data"),
    ],
)
def test_a_bad_argument_is_named(options, words):
    with pytest.raises(pg.PackgradError, match=words):
        search(small_model(), sgd(), *blobs(), **options)


@pytest.mark.parametrize("marked", [False, True])
def test_an_autoencoder_is_ranked_without_targets(marked, tmp_path):
    model = pg.Sequential(L.Linear(4, 2), L.Linear(2, 4), input_shape=4)
    model.threshold = 0.5
    x, marks = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 2
    options = {"loss": "reconstruction", "epochs": 1, "configurations": [{}], "folder": tmp_path}
    result = search(model, sgd(), x, validation=(x, marks) if marked else x, **options)
    scores = result.best.score(x)
    area = np.mean(scores[marks == 1][:, None] > scores[marks == 0])
    assert result.best_row.score == pytest.approx(area if marked else -scores.mean())
    normal = scores[marks == 0] if marked else scores
    assert result.best.model.threshold == pytest.approx(np.quantile(normal, 0.99))
    assert "8 of the 40" in search(model, sgd(), x, **options).validation


def test_neighbouring_windows_do_not_flatter_a_search():
    """The labels say nothing about the noise, so only a window's neighbours can give one away."""
    recordings = np.random.default_rng(0).normal(size=(40, 1, 30))
    x = (recordings + 0.01 * np.random.default_rng(1).normal(size=(40, 10, 30))).reshape(-1, 30)
    y = np.arange(400) // 10 % 2
    model = pg.Sequential(L.Linear(30, 32), L.ReLU(), L.Linear(32, 2), input_shape=30)
    result = search(model, pg.SGD(0.1, 0.9), x, y, epochs=10, configurations=[{}])
    assert result.best.evaluate(x, y).accuracy >= 0.8
    assert result.best_row.score < 0.8


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_search_holds_out_what_train_would(one_hot):
    """Of 19 windows in a class, the last 4 are held out. The class of one sample only trains."""
    signals = np.random.default_rng(0).normal(size=(2, 100, 2))
    x = np.concatenate([*(pg.data.windows(each, 10, 5) for each in signals), np.ones((1, 2, 10))])
    y = np.arange(39) // 19
    model = pg.Sequential(L.Flatten(), L.Linear(20, 3), input_shape=(2, 10))
    result = search(model, sgd(), x, np.eye(3)[y] if one_hot else y, epochs=1, configurations=[{}])
    assert result.validation == "8 of the 39 samples, the last 20% of each class"
    assert result.best.snapshot().samples == 39 - 8 - 2  # One in each class overlaps those.
