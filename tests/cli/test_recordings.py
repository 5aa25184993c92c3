import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import packgrad as pg


def outputs(user, data):
    return [row["outputs"] for row in user.json(f"predict model.safetensors {data}")["predictions"]]


def fill(user, *names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        user.write(name, user.signal(3 if "up" in name else -2, 20 + number))


def test_each_command_takes_its_part_of_a_folder(user):
    parts = {"train": 3, "val": 2, "test": 1}
    fill(
        user,
        *(f"d/{p}/{c}/sub_{i}.csv" for p in parts for c in ("up", "down") for i in range(parts[p])),
    )
    result = user.json("train m.toml d --epochs 1")
    assert result["classes"] == ["down", "up"]
    assert result["samples"] == {"training": 12, "validation": 8}
    assert "a file's class is its folder" in user.err
    assert user.json("eval model.safetensors d")["samples"] == 6
    assert "would overwrite" in user.refused("train m.toml d -o d/test/up/sub_0.csv")


def test_later_commands_take_the_class_as_training_did(user):
    fill(user, "d/up/ann.csv", "d/up/bob.csv", "d/down/ann.csv", "d/down/bob.csv", "up/down.csv")
    advice = re.search(r"(--class-from \S+) for 'down'", user.refused("train m.toml d"))[1]
    assert user.run(shlex.split(f"train m.toml d --epochs 1 --freeze -1 --replay 2 {advice}")) == 0
    assert np.sum(user.json("eval model.safetensors up/down.csv")["confusion"], 1).tolist() == [
        0,
        2,
    ]
    fill(user, "hop/ann.csv", "roll.csv")
    for data, new in (("hop", "hop"), ("roll.csv", "roll")):
        taught = user.json(f"teach model.safetensors {data} --steps 1 -o taught")
        assert taught["classes"] == ["down", "up", new]


@pytest.mark.slow
def test_normal_and_faulty_recordings_may_lie_in_folders(user):
    Path("a.toml").write_text(
        'input_shape = [2, 10]\nlayers = [{ type = "Linear", args = [10, 10] }]'
    )
    fill(user, "normal/1.csv", "normal/2.csv", "normal/3.csv", "up/1.csv")
    user.json("train a.toml normal --loss reconstruction --epochs 1")
    assert np.sum(user.json("eval model.safetensors normal up")["confusion"], 1).tolist() == [6, 2]


@pytest.fixture
def rows(user):
    """Interleaved samples, with and without a header, and the same as an array."""
    x = np.random.default_rng(0).normal(size=(10, 2, 10)).round(2)
    rows = [(*sample.T.ravel(), i % 2) for i, sample in enumerate(x)]
    user.write("named.csv", rows, ",".join(f"a_{t},b_{t}" for t in range(10)) + ",label")
    user.write("bare.csv", rows, None)
    np.save("x.npy", x)
    return x


@pytest.mark.slow
@pytest.mark.parametrize("data", ["named.csv", "bare.csv --interleaved"])
def test_the_order_of_rows_is_remembered(user, rows, data):
    user.json(f"train m.toml {data} --label -1 --epochs 1")
    assert outputs(user, "bare.csv") == outputs(user, "named.csv") == outputs(user, "x.npy")


def test_a_model_that_learned_rows_against_their_header_keeps_that_order(user, rows):
    user.json("train m.toml named.csv --label -1 --epochs 1 --no-interleaved")
    expected = pg.load("model.safetensors").predict(rows.swapaxes(1, 2).reshape(10, 2, 10)).tolist()
    assert outputs(user, "named.csv") == expected
    channels = [f"{name}_{t}" for t in range(10) for name in "ab"]
    older = {"channels": channels, "settings": {}, "losses": [], "validation_losses": []}
    trainer = pg.Trainer.load("model.safetensors")
    trainer.record = older
    trainer.save("model.safetensors")
    assert outputs(user, "named.csv --label -1") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "row"),
    [
        (None, "{a} {b}"),
        (None, "{a},{b};"),
        ("14:03:07.100 -> a,b", "14:03:07.110 -> {a},{b}"),
        (None, "a:{a},b:{b}"),
        ("a,b\ng,deg/s", "{a},{b}"),
        ("Date;Time;a;b;Label", "2025-03-04;10:00:00;{a};{b};"),
    ],
)
def test_ordinary_logs_need_no_option(trained, header, row):
    trained.write("log.txt", [[row.format(a=a, b=b)] for a, b in trained.signal(3)], header)
    assert outputs(trained, "log.txt") == outputs(trained, "up.csv")


@pytest.mark.slow
def test_the_cut_ends_of_a_capture_are_dropped_with_a_note(trained):
    trained.write("log.txt", [["7"], *trained.signal(3), ["0.2"]], None)
    assert outputs(trained, "up.csv") == outputs(trained, "log.txt")
    assert "cut" in trained.err


@pytest.mark.slow
def test_following_the_advice_on_bad_rows(trained):
    signal = trained.signal(3)
    signal[13, 1] = np.nan
    trained.write("log.csv", signal)
    message = trained.refused("predict model.safetensors log.csv").replace("'", "")
    assert "--bad-rows skip" in message and "--bad-rows fill" in message
    signal[13, 1] = signal[12, 1]
    trained.write("filled.csv", signal)
    assert outputs(trained, "filled.csv") == outputs(trained, "log.csv --bad-rows fill")
    assert re.search(r"log\.csv: filled 1 ", trained.err)
    trained.write("skipped.csv", [*signal[:10], *signal[14:]])
    assert outputs(trained, "skipped.csv") == outputs(trained, "log.csv --bad-rows skip")
    assert re.search(r"log\.csv: skipped 1 ", trained.err)


@pytest.mark.slow
def test_following_the_advice_on_a_log_without_a_header(user):
    signals = {"up": user.signal(3), "down": user.signal(-2)}
    rows = [(7, name, 50 * i, *row) for name in signals for i, row in enumerate(signals[name])]
    user.write("raw.txt", rows, None)
    assert "--label 1 if" in user.refused("train m.toml raw.txt")
    assert "--ignore" in user.refused("train m.toml raw.txt --label 1")
    result = user.json("train m.toml raw.txt --label 1 --ignore 0 --ignore 2 --epochs 1")
    assert result["classes"] == ["down", "up"]
    assert outputs(user, "raw.txt")[:10] == outputs(user, "up.csv")


@pytest.mark.slow
def test_cases_of_the_uea_archive_train(user, rows):
    series = (":".join(",".join(map(str, channel)) for channel in case) for case in rows)
    lines = [f"{case}:{'ab'[i % 2]}" for i, case in enumerate(series)]
    Path("toy.ts").write_text(
        "\n".join(["@problemName Toy", "@classLabel true a b", "@data", *lines])
    )
    assert user.json("train m.toml toy.ts --epochs 1")["classes"] == ["a", "b"]
    assert outputs(user, "toy.ts") == outputs(user, "x.npy")
