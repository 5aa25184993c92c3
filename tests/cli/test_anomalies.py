from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad.data.datasets.splitting import split

MODEL = """\
input_shape = [2, 10]
layers = ["Flatten", { type = "Linear", args = [20, 2] }, { type = "Linear", args = [2, 20] }]
"""
TRAIN = "train a.toml --loss reconstruction --epochs 3"


def hum(rows, noise):
    time = np.arange(rows) * 0.7
    waves = np.column_stack([np.sin(time), 50 + np.cos(time)])
    return (waves + np.random.default_rng(rows).normal(0, noise, (rows, 2))).round(3)


@pytest.fixture
def pump(user):
    Path("a.toml").write_text(MODEL)
    user.write("pump.csv", hum(300, 0.1))
    user.write("pump.2.csv", hum(100, 0.1))
    user.write("worn.csv", hum(110, 0.3))
    return user


def test_the_threshold_is_a_quantile_of_held_out_scores(pump):
    result = pump.json(f"{TRAIN} pump.csv --quantile 0.75")
    assert result["samples"] == {"training": 24, "validation": 6}
    model, x = pg.load("model.safetensors"), pg.data.windows(hum(300, 0.1), 10, 10)
    mean, std = (part[:, None] for part in model.standardization)
    scores = ((model.predict(x) - ((x - mean) / std).reshape(30, -1)) ** 2).mean(axis=1)
    lower, upper = (np.quantile(scores[24:], 0.75, method=m) for m in ("lower", "higher"))
    assert lower < result["threshold"] == model.threshold <= upper * 1.0001
    assert pump.run("predict model.safetensors pump.csv") == 0
    header, *lines = (line.split("\t") for line in pump.out.splitlines())
    assert header == ["file", "row", "score", "verdict"]
    assert [float(line[2]) for line in lines] == pytest.approx(scores, rel=1e-4)
    assert [line[3] for line in lines] == [
        "anomaly" if float(line[2]) > model.threshold * 1.000001 else "normal" for line in lines
    ]


def test_eval_ranks_anomalies_against_the_labels_of_training(pump):
    pump.json(f"{TRAIN} pump.csv")
    files = "model.safetensors pump.2.csv worn.csv"
    scores = np.array([row["score"] for row in pump.json(f"predict {files}")["predictions"]])
    area = (scores[10:, None] > scores[:10]).mean()
    assert pump.json(f"eval {files}")["auc"] == pytest.approx(area)
    assert "taking 'pump' as normal" in pump.err
    assert pump.json(f"eval {files} --normal worn")["auc"] == pytest.approx(1 - area)
    assert "only the labels" in pump.refused(f"eval {files} --normal fine")
    assert pump.json("eval model.safetensors worn.csv")["auc"] is None
    assert "--normal" in pump.err


@pytest.mark.parametrize("labels", [("ok", "odd"), (1, 2), ("", "odd")])
@pytest.mark.slow
def test_a_label_column_is_no_input_and_cuts_no_window(pump, labels):
    plain = pump.json(f"{TRAIN} pump.csv")
    rows = [(*row, labels[i == 13]) for i, row in enumerate(hum(300, 0.1))]
    pump.write("log.csv", rows, "a,b,Label")
    assert pump.json(f"{TRAIN} log.csv --validation 0.2")["loss"] == plain["loss"]
    assert len(pump.json("predict model.safetensors log.csv")["predictions"]) == 30


@pytest.mark.parametrize("labels", [("normal", "worn"), (0, 1)])
def test_evident_anomalies_are_not_learned_as_normal(pump, labels):
    rows = [(*row, labels[i >= 300]) for i, row in enumerate([*hum(300, 0.1), *hum(110, 0.3)])]
    pump.write("log.csv", rows, "a,b,label")
    assert pump.json(f"{TRAIN} log.csv")["samples"] == {"training": 24, "validation": 6}
    assert f"taking '{labels[0]}' as normal" in pump.err


def test_an_autoencoder_that_cannot_give_back_its_input_is_refused(pump):
    Path("a.toml").write_text(MODEL.replace("}]", '}, "Sigmoid"]'))
    assert "bound its outputs" in pump.refused(f"{TRAIN} pump.csv")
    pump.json(f"{TRAIN} pump.csv --no-standardize")


@pytest.mark.parametrize(("stride", "glitch"), [(10, 20), (2, 1000), (1, 32767)])
def test_a_wild_held_out_reading_does_not_raise_the_threshold(pump, stride, glitch):
    rows = hum(10 + 17 * stride, 0.1)
    rows[9 * stride, 0] = glitch
    pump.write("pump.2.csv", rows)
    result = pump.json(f"{TRAIN} pump.csv --validation-data pump.2.csv --stride {stride}")
    trainer, x = pg.Trainer.load("model.safetensors"), pg.data.windows(rows, 10, stride)
    right = np.quantile(trainer.score(x[(x != glitch).all(axis=(1, 2))]), 0.99)
    assert result["threshold"] == trainer.calibrate(x) == pytest.approx(right)


@pytest.mark.slow
def test_one_odd_row_makes_its_window_an_anomaly(pump):
    rows = [(a + 9 * (i == 13), b, int(i == 13)) for i, (a, b) in enumerate(hum(300, 0.1))]
    pump.write("log.csv", rows, "a,b,state")
    result = pump.json(f"{TRAIN} log.csv --label state --normal 0")
    assert result["samples"] == {"training": 23, "validation": 6}
    scores = pump.json("eval model.safetensors log.csv")
    assert scores["confusion"][1] == [0, 1] and scores["auc"] == result["validation"]["auc"] == 1


@pytest.mark.slow
def test_anomalies_in_the_validation_data_do_not_raise_the_threshold(pump):
    clean = pump.json(f"{TRAIN} pump.csv --validation-data pump.2.csv")
    mixed = pump.json(f"{TRAIN} pump.csv --validation-data pump.2.csv worn.csv")
    assert mixed["threshold"] == clean["threshold"] and mixed["validation"]["auc"] > 0.5


def test_windows_that_span_labels_leak_no_row_into_training(pump):
    pump.write("log.csv", [(i, 0, "ab"[i // 50 % 2]) for i in range(200)], "a,b,class")
    data = pg.data.load("log.csv", (2, 10), loss="reconstruction", stride=2)
    training, held_out, _ = split(data, 0.2, by_class=True)
    assert {names[0] for names in held_out.labels} == {"a", "b"}
    assert set(training.x[:, 0].ravel()).isdisjoint(held_out.x[:, 0].ravel())


@pytest.mark.slow
def test_resuming_gives_the_same_bytes(pump):
    pump.json(f"{TRAIN} pump.csv -o whole")
    pump.json(f"{TRAIN} pump.csv --epochs 1 -o broken")
    assert "--quantile" in pump.refused(
        f"{TRAIN} pump.csv -o broken --resume --validation-data pump.2.csv --quantile 0.5"
    )
    pump.json(f"{TRAIN} pump.csv -o broken --resume")
    assert Path("broken").read_bytes() == Path("whole").read_bytes()


def test_what_does_not_apply_is_refused(pump):
    assert "reconstruction" in pump.refused("train m.toml up.csv down.csv --normal up")
    assert "reconstruction" in pump.refused("train a.toml pump.csv")
    search = "search a.toml pump.csv --loss reconstruction --budget 9KiB"
    assert "cannot take --loss reconstruction" in pump.refused(search)


def test_no_threshold_is_exported_for_another_precision(pump):
    pump.json(f"{TRAIN} pump.csv")
    words = pump.refused("export model.safetensors c --new-trainer --weights sym:4")
    assert "threshold was found for another precision" in words
    assert not Path("c").exists()
