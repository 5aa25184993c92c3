from pathlib import Path

import numpy as np
import pytest

import packgrad as pg


def linear(inputs, outputs, end=""):
    layer = f'{{ type = "Linear", args = [{np.prod(inputs)}, {outputs}] }}'
    Path("r.toml").write_text(f'input_shape = {inputs}\nlayers = ["Flatten", {layer}, {end}]')


@pytest.fixture
def oven(user):
    """Columns a and b, a heat near 800 and a share near 0.5."""
    a, b = np.random.default_rng(0).normal(size=(2, 100)).round(3)
    rows = np.column_stack([a, b, 800 + 20 * a, 0.5 + 0.01 * b])
    user.write("oven.csv", rows, "a,b,heat,share")
    return rows


def outputs(user, command):
    return np.array([row["outputs"] for row in user.json(f"predict {command}")["predictions"]])


@pytest.mark.parametrize("options", ["--loss mse", "--loss huber --optimizer adamw --batch-size 4"])
@pytest.mark.slow
def test_large_targets_train_and_come_back_in_their_units(user, oven, options):
    linear([2], 1)
    trained = user.json(f"train r.toml oven.csv --label heat --ignore share {options}")
    assert trained["validation"]["r2"] > 0.99 and user.err == ""
    errors = outputs(user, "model.safetensors oven.csv")[:, 0] - oven[:, 2]
    scores = user.json("eval model.safetensors oven.csv")
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-3)
    assert scores["mae"] == pytest.approx(np.abs(errors).mean(), abs=1e-3)
    assert scores["r2"] == pytest.approx(1 - np.mean(errors**2) / oven[:, 2].var(), abs=1e-4)
    mean, _ = pg.load("model.safetensors").target_standardization
    assert mean == pytest.approx(oven[:80, 2].mean())


def test_several_targets_are_matched_by_name(user, oven):
    linear([2], 2)
    user.json("train r.toml oven.csv --label share --label heat --loss mse")
    assert np.allclose(outputs(user, "model.safetensors oven.csv"), oven[:, [3, 2]], rtol=2e-3)
    scores = user.json("eval model.safetensors oven.csv")
    assert [(t["name"], t["r2"] > 0.99) for t in scores["targets"]] == [("share", 1), ("heat", 1)]
    user.write("moved.csv", oven[:, ::-1], "Share,heat,b,a")
    for data in ("moved.csv", "oven.csv --label heat --label share"):
        assert user.json(f"eval model.safetensors {data}") == scores
    user.write("new.csv", oven[:, :2])
    assert user.run("predict model.safetensors new.csv") == 0
    assert user.out.startswith("file\trow\tshare\theat\n")
    user.write("half.csv", oven[:, :3], "a,b,heat")
    assert "1 target(s)" in user.refused("eval model.safetensors half.csv")


def test_further_training_keeps_each_target_with_its_output(user, oven):
    linear([2], 2)
    user.json("train r.toml oven.csv --label share --label heat --loss mse --epochs 5 -o first")
    more = user.json("train first oven.csv --label heat --label share --epochs 1")["validation"]
    assert [target["name"] for target in more["targets"]] == ["share", "heat"]
    assert user.json("eval model.safetensors oven.csv")["r2"] > 0.9
    assert user.run("predict model.safetensors oven.csv") == 0
    assert user.out.startswith("file\trow\tshare\theat\n")


@pytest.mark.parametrize(("end", "rate"), [("", 0.01), ('"Sigmoid"', 0.001)])
def test_adamw_starts_faster_only_on_standardized_targets(user, oven, end, rate):
    linear([2], 1, end)
    options = "--loss mse --optimizer adamw --epochs 1"
    user.json(f"train r.toml oven.csv --label share --ignore heat {options}")
    assert pg.Trainer.load("model.safetensors").optimizer.lr == rate


def test_outputs_that_learn_other_columns_say_so(user):
    linear([1], 2)
    user.write("flags.csv", [(i, i % 2, i // 2 % 2, i // 4 % 2) for i in range(20)], "a,p,q,r")
    train = "flags.csv --loss binary_cross_entropy --epochs 1"
    user.json(f"train r.toml {train} --label p --label q --ignore r -o first")
    user.json(f"train first {train} --label q --label p --ignore r")
    assert "learn the columns" not in user.err
    user.json(f"train first {train} --label q --label r --ignore p")
    assert "'p', 'q' learn the columns 'q', 'r'" in user.err


@pytest.mark.slow
def test_a_window_gets_the_target_of_its_last_row(user, oven):
    linear([2, 4], 1)
    train = "train r.toml oven.csv --label heat --ignore share --stride 1"
    assert user.json(f"{train} --loss mse")["samples"] == {"training": 75, "validation": 19}
    assert "its last row's" in user.err
    assert np.allclose(outputs(user, "model.safetensors oven.csv")[:, 0], oven[3::4, 2], atol=3)


def test_windows_keep_within_long_stretches_of_one_target(user):
    linear([2, 4], 1)
    user.write("runs.csv", [(i, i % 3, 10 * (i // 6)) for i in range(18)], "a,b,y")
    user.json("train r.toml runs.csv --label y --loss mse --epochs 1")
    rows = user.json("predict model.safetensors runs.csv")["predictions"]
    assert [row["row"] for row in rows] == [0, 6, 12]


@pytest.mark.slow
def test_only_a_new_model_with_a_free_output_gets_scaled_targets(user, oven):
    train = "oven.csv --label share --ignore heat --loss mse --epochs 1"

    def scaling(model, options=""):
        user.json(f"train {model} {train} {options}")
        return pg.load(options.split()[-1]).target_standardization

    linear([2], 1)
    assert scaling("r.toml", "--no-standardize-targets -o raw") is None
    assert scaling("raw", "-o next") is None and "unscaled targets" in user.err
    first = scaling("r.toml", "-o scaled")
    assert np.array_equal(scaling("scaled", "--validation 0.5 -o next"), first)
    for end in ('"Sigmoid"', '"ReLU"'):
        linear([2], 1, end)
        assert scaling("r.toml", "-o next") is None and "bound its outputs" in user.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "end", ['"ReLU"', '"Tanh"', '"Sigmoid"', '"Sigmoid", { type = "Affine", args = [2, 3] }']
)
def test_targets_beyond_a_bounded_output_are_brought_within_it(user, oven, end):
    linear([2], 1, end)
    options = "--label heat --ignore share --loss mse --epochs 30 --batch-size 2"
    assert user.json(f"train r.toml oven.csv {options}")["validation"]["r2"] > 0.9


@pytest.mark.slow
def test_a_run_no_better_than_the_mean_says_so_once(user, oven):
    linear([1], 1)
    user.json("train r.toml oven.csv --label heat --ignore share --ignore a --loss mse --lr 0")
    assert user.err.count("no better than") == 1 and "warning" not in user.err
    assert "no better than" in user.json("eval model.safetensors oven.csv")["caveat"]


def test_mistakes_name_what_to_pass(user, oven):
    train = "train r.toml oven.csv --label heat --ignore share"
    linear([2], 1)
    assert "--loss mse" in user.refused(train)
    assert "needs classes" in user.refused(f"{train} --loss mse --replay 3")
    linear([2], 3)
    assert "--loss mse" in user.refused(train)
    assert "one output for each target" in user.refused(f"{train} --loss mse")
    Path("oven.csv").write_text("a;b;heat;share\n1,5;2;800,5;1\n1,5;2;hot;1\n")
    assert "row 1 of the data has 'hot'" in user.refused(f"{train} --loss mse")
