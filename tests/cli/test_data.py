from pathlib import Path

import numpy as np
import pytest

import packgrad as pg
from packgrad.data.datasets.splitting import split


def read(*paths, **options):
    return pg.data.load(paths, pg.load("m.toml"), **options)


def outputs(user, data):
    return [row["outputs"] for row in user.json(f"predict model.safetensors {data}")["predictions"]]


def test_windows_span_neither_labels_nor_files(user):
    labels = ["a"] * 15 + ["b"] * 7 + ["a"] * 14
    user.write("1.csv", [(i, 0, label) for i, label in enumerate(labels)], "a,b,Kind")
    user.write("2.csv", [(100 + i, 0, "a") for i in range(12)], "a,b,Kind")
    data = read("1.csv", "2.csv", label="kind", stride=4)
    assert data.x[:, 0].tolist() == [list(range(s, s + 10)) for s in (0, 4, 22, 26, 100)]
    assert set(data.labels) == {"a"}


@pytest.mark.parametrize("stride", [1, 3, 10])
@pytest.mark.parametrize("ready_made", [False, True])
def test_validation_shares_no_reading_and_has_every_class(user, stride, ready_made):
    files = []
    for number, name in enumerate(["up.1", "up.2", "down"]):
        ramp = np.arange(60.0)[:, None].repeat(2, 1) + 100 * number
        np.save(f"{name}.npy", pg.data.windows(ramp, 10, stride) if ready_made else ramp)
        files.append(f"{name}.npy")
    training, validation, _ = split(read(*files, stride=stride), 0.2, by_class=True)
    assert set(training.labels) == set(validation.labels) == {"up", "down"}
    assert not set(training.x.flat) & set(validation.x.flat)


def test_a_stray_label_is_named(trained):
    rows = [(*row, "Up" if i == 4 else "up") for i, row in enumerate(trained.signal(3))]
    trained.write("log.csv", rows, "a,b,label")
    assert trained.json("eval model.safetensors log.csv --label label")["samples"] == 9
    assert "10 of 100 rows" in trained.err and "the label 'Up'" in trained.err


def test_a_class_too_small_to_split_is_named(user):
    user.write("up.csv", user.signal(3, 10))
    assert "class 'up' has too few" in user.refused("train m.toml up.csv down.csv")
    assert user.json("train m.toml up.csv down.csv --epochs 1 --validation 0")["validation"] is None


@pytest.mark.parametrize(
    ("header", "clock"),
    [
        ("timestamp,a,b", lambda i: i // 2),
        ("Time (s),a,b", lambda i: i / 100),
        ("loggingTime,a,b", lambda i: f"2024-01-02 10:00:{i % 60:02}"),
        ("t,a,b", lambda i: i),
        (",a,b", lambda i: i),
        (None, lambda i: 10 * i),
    ],
)
def test_a_time_column_is_left_out_and_told(trained, header, clock):
    trained.write("log.csv", [(clock(i), *row) for i, row in enumerate(trained.signal(3))], header)
    assert outputs(trained, "up.csv") == outputs(trained, "log.csv")
    assert "left out as time" in trained.err


def test_time_does_not_stand_in_for_a_missing_channel(user):
    user.write("up.csv", user.signal(3), "time,b")
    assert "--keep" in user.refused("train m.toml up.csv down.csv")
    assert read("up.csv", keep=["Time"]).x.shape == (10, 2, 10)


def test_columns_are_matched_by_name_or_refused(trained):
    expected = outputs(trained, "up.csv")
    trained.write("swapped.csv", trained.signal(3)[:, ::-1], "B,A")
    trained.write("other.csv", trained.signal(3), "a,c")
    assert outputs(trained, "swapped.csv") == expected
    assert np.array_equal(*np.split(read("up.csv", "swapped.csv").x, 2))
    assert "'a', 'c'" in trained.refused("predict model.safetensors other.csv")
    assert "'a', 'c'" in trained.refused("train m.toml up.csv other.csv")
    assert outputs(trained, "other.csv --by-position") == expected


def test_a_row_of_the_models_size_is_a_sample(user):
    rows = [(1 + i % 2, *(np.arange(20) + 50 * (i % 2))) for i in range(10)]
    user.write("ucr.csv", rows, None)
    assert read("ucr.csv", label=0).x[1].tolist() == [list(range(50, 60)), list(range(60, 70))]
    assert user.json("train m.toml ucr.csv --label 0 --epochs 1")["classes"] == [1, 2]


def test_files_share_a_class_up_to_the_first_dot(user):
    user.write("up.960aa3.csv", user.signal(3, 50))
    result = user.json("train m.toml up.csv down.csv up.960aa3.csv --epochs 1")
    assert result["classes"] == ["down", "up"]
    assert result["samples"] == {"training": 20, "validation": 5}


def test_an_npz_gives_each_command_its_part(user):
    x, y = np.random.default_rng(0).normal(size=(20, 2, 10)), np.arange(20) % 2
    parts = {"train": slice(12), "val": slice(12, 15), "test": slice(15, 20)}
    arrays = {
        f"{k}_{name}": a[part]
        for name, part in parts.items()
        for k, a in zip("xy", (x, y), strict=True)
    }
    np.savez("all.npz", classes=["zero", "one"], **arrays)
    result = user.json("train m.toml all.npz --epochs 1")
    assert (result["classes"], result["samples"]) == (
        ["zero", "one"],
        {"training": 12, "validation": 3},
    )
    assert user.json("eval model.safetensors all.npz")["samples"] == 5
    assert user.json("eval model.safetensors all.npz --split train")["samples"] == 12
    np.savez("hot.npz", X=x, Y=np.eye(2)[y])
    np.save("x.npy", x)
    np.save("y.npy", y)
    right = (pg.load("model.safetensors").predict(x).argmax(1) == y).mean()
    for data in ("hot.npz", "x.npy --labels y.npy"):
        assert user.json(f"eval model.safetensors {data}")["accuracy"] == right


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"data": np.zeros(3)}, "named x_train or x"),
        ({"x": np.zeros((4, 2, 10))}, "no labels"),
        ({"x": np.zeros((4, 2, 10)), "y": np.zeros(3)}, "4 samples"),
        ({"x": np.zeros((4, 10, 2)), "y": np.zeros(4)}, "channels come first"),
        ({"x": np.full((4, 2, 10), np.nan), "y": np.zeros(4)}, "finite"),
        ({"x": np.array([{}])}, "pickle"),
    ],
)
def test_bad_arrays_are_named(user, arrays, expected):
    np.savez("bad.npz", **arrays)
    message = user.refused("train m.toml bad.npz")
    assert "bad.npz" in message and expected in message


def test_a_tables_error_names_options_of_the_command(user):
    Path("up.csv").write_text("a,b\n1,2\n3,oops\n")
    message = user.refused("train m.toml up.csv down.csv")
    assert "line 3" in message and "--bad-rows" in message
